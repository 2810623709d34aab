package redisbudget

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/costcap/costcap/budget"
	"github.com/costcap/costcap/internal/ledger"
)

// This file is the callers' side of a lane.

var errClosed = fmt.Errorf("%w: the store is closed, so %w", budget.ErrUnavailable, ledger.ErrCannotKeep)

func (l *lane) apply(ctx context.Context, op *ledger.Op) error {
	if op.Verb == ledger.Settle {
		return l.settle(op, nil)
	}
	for {
		b, i, err := l.submit(op, nil, hasTime(ctx))
		if err != nil {
			return err
		}
		err = l.await(ctx, b, i)
		done := err != nil || b.result(i, op)
		if l.release(b); done {
			return err
		}
	}
}

// result copies entry i's into op. States are those at the batch's end, and a refusal
// that they do not explain is no result: the op has to be put again.
func (b *batch) result(i int, op *ledger.Op) bool {
	e := &b.entries[i]
	if !e.admitted && e.verb == ledger.Admit && !slices.ContainsFunc(b.drawsOf(e), blocked) {
		return false
	}
	op.Admitted, op.Shadowed = e.admitted || e.expected, e.shadowed
	copy(op.Draws, b.drawsOf(e))
	return true
}

func blocked(d ledger.Draw) bool { return !d.Shadow && !d.Fits(&d.State) }

// settle tells verdict, if set, whether op's note was as expected, when Redis does.
func (l *lane) settle(op *ledger.Op, verdict chan<- bool) error {
	if len(op.Draws) == 0 {
		return nil
	}
	b, i, err := l.submit(op, verdict, true)
	if err != nil {
		return err
	}
	<-b.done
	op.Admitted = b.err == nil && i >= 0 && b.entries[i].expected
	now := l.sender.latest.Load()
	for i := range op.Draws {
		op.Draws[i].Settled(now)
	}
	if op.Show && b.err == nil {
		for j, d := range b.drawsOf(&b.entries[i]) {
			op.Draws[j].State = d.State
		}
	}
	l.release(b)
	return nil
}

// submit queues op, and returns its batch and entry. If the caller can wait, it may
// send the batch too.
func (l *lane) submit(op *ledger.Op, verdict chan<- bool, canWait bool) (b *batch, i int, err error) {
	leads := false
	l.mu.Lock()
	switch {
	case l.stopped:
		err = errClosed
	case l.cause != nil && op.Verb != ledger.Settle && len(l.queue) >= maxBacklog/maxDraws:
		err = fmt.Errorf("%w, and %w", l.cause, ledger.ErrCannotKeep)
	case l.cause != nil && op.Verb != ledger.Settle:
		err = l.cause
	case l.cause != nil && op.Offline && !slices.ContainsFunc(op.Draws, unmergeable):
		b, i = l.mergeLocked(op), -1
	default:
		leads = canWait && l.claimLocked()
		b, i = l.addLocked(op, leads)
		b.entries[i].verdict = verdict
		b.users.Add(1)
	}
	l.mu.Unlock()
	if leads {
		l.lead()
	}
	return b, i, err
}

// maxBacklog is the draws kept in an outage, past which no call fails open.
const maxBacklog = 250_000

// A sum names the charges that can be booked as one.
type sum struct {
	rule    *ledger.Rule
	subject string
	window  int64
	outcome ledger.Stage
}

type position struct {
	batch *batch
	entry int
}

func unmergeable(d ledger.Draw) bool {
	return d.Amount > 0 || d.Outcome == ledger.Parked || d.Rule.Kind == ledger.Note
}

// mergeLocked adds an outage's charges to those queued for the same accounts, so
// that the backlog grows with the users and not with the calls. It returns a batch
// that is over.
func (l *lane) mergeLocked(op *ledger.Op) *batch {
	for _, d := range op.Draws {
		if d.Rule.Kind == ledger.Pause { // it would be over before it was written
			continue
		}
		start, _ := d.Rule.Bounds(d.Taken)
		key := sum{d.Rule, d.Subject, start, d.Outcome}
		at, ok := l.sums[key]
		if !ok {
			at.batch, at.entry = l.addLocked(&ledger.Op{Verb: ledger.Settle, Offline: true, Draws: []ledger.Draw{d}}, false)
			l.sums[key] = at
			continue
		}
		e, now := &at.batch.entries[at.entry], time.Now()
		queued := &at.batch.drawsOf(e)[0]
		queued.Cost = min(d.Rule.Left(queued.Cost, now.Sub(e.offline).Microseconds())+d.Cost, ledger.Most)
		queued.Taken, e.offline = max(queued.Taken, d.Taken), now
	}
	over := newBatch(new(contents))
	over.end(l.cause)
	return over
}

// addLocked wakes the lane for a new batch, unless that is led by its caller.
func (l *lane) addLocked(op *ledger.Op, led bool) (*batch, int) {
	var b *batch
	most := maxDraws
	if n := len(l.queue); n > 0 {
		if b = l.queue[n-1]; n == 1 {
			most = l.half
		}
	}
	if b == nil || len(b.draws)+len(op.Draws) > maxDraws || len(b.entries) >= most || b.over && l.cause == nil {
		b = l.newBatchLocked()
		if l.queue = append(l.queue, b); !led {
			l.signal()
		}
	}
	// A leader is first in line, so the sender's timeout is enough for it.
	if b.timer == nil && !b.over && !led {
		b.timer = l.expire(b)
	}
	return b, b.add(op)
}

func (l *lane) newBatchLocked() *batch {
	b := newBatch(l.spare.Get().(*contents))
	if b.users.Store(1); l.cause != nil {
		b.end(l.cause)
	}
	return b
}

// expire ends b a little after the sender's own timeout, so that callers of a failing
// Redis learn the cause, and find the breaker open when they return.
func (l *lane) expire(b *batch) *time.Timer {
	timeout := l.sender.opts.Timeout
	return time.AfterFunc(timeout+timeout/8, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		b.end(fmt.Errorf("%w: Redis is too slow for this load: no answer within %v", budget.ErrUnavailable, timeout))
	})
}

// release is called by each of b's users when it is done. A later batch gets the slices.
func (l *lane) release(b *batch) {
	switch b.users.Add(-1) {
	case 1:
		ledger.Notify(l.left)
	case 0:
		l.spare.Put(b.contents)
	}
}

func (l *lane) signal() { ledger.Notify(l.work) }

// await returns once b is over, or the caller of its entry i has left.
func (l *lane) await(ctx context.Context, b *batch, i int) error {
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if b.over {
		return b.err
	}
	b.entries[i].gone = true
	return ctx.Err()
}

func (l *lane) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.signal()
}
