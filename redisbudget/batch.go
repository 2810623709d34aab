package redisbudget

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/costcap/costcap/internal/ledger"
)

// maxDraws keeps a script to a few milliseconds, and its numbers, at most 20 a
// draw, within the 8,000 that Lua can unpack.
const maxDraws = 396

// A batch is the ops that share one script. It has copies of them, because a
// caller may leave before it is sent or answered.
type batch struct {
	*contents
	users atomic.Int64 // the lane and the callers, until each has read its results

	// The sender's.
	reply reply
	chore bool // it only sees to views

	// Guarded by lane.mu.
	timer *time.Timer
	over  bool  // done is closed
	err   error // why it is over unanswered
	done  chan struct{}
}

// contents is the part of a batch that a later one uses again.
type contents struct {
	entries []entry
	draws   []ledger.Draw
	layout  // the sender's
}

func newBatch(c *contents) *batch {
	c.entries, c.draws = c.entries[:0], c.draws[:0]
	return &batch{contents: c, done: make(chan struct{})}
}

type entry struct {
	verb          ledger.Verb
	guarded, show bool
	noted         bool      // a settlement with a note
	offline       time.Time // when it was queued, if it is an Offline settlement
	from, to      int       // in batch.draws

	verdict chan<- bool // has room for one
	gone    bool        // its caller left; guarded by lane.mu

	// The sender's, until the batch is answered.
	sent     bool
	admitted bool
	expected bool // its note was as it expected
	shadowed int
}

func (b *batch) add(op *ledger.Op) int {
	from := len(b.draws)
	b.draws = append(b.draws, op.Draws...)
	noted := op.Verb == ledger.Settle && op.Find(ledger.Note) != nil
	b.entries = append(b.entries, entry{verb: op.Verb, guarded: op.Guarded, show: op.Show, noted: noted, from: from, to: len(b.draws)})
	if op.Offline {
		b.entries[len(b.entries)-1].offline = time.Now()
	}
	return len(b.entries) - 1
}

func (b *batch) drawsOf(e *entry) []ledger.Draw { return b.draws[e.from:e.to] }

// end lets b's callers go. It needs lane.mu.
func (b *batch) end(err error) {
	if b.over {
		return
	}
	b.over, b.err = true, err
	if b.timer != nil {
		b.timer.Stop()
	}
	close(b.done)
}

// undoing returns the op that takes back admitted draws, requests included.
func undoing(draws []ledger.Draw) ledger.Op {
	op := ledger.Op{Verb: ledger.Settle, Draws: slices.Clone(draws)}
	for i := range op.Draws {
		op.Draws[i].Cost, op.Draws[i].Outcome = 0, ledger.Spent
	}
	return op
}
