package redisbudget

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/costcap/costcap/internal/ledger"
)

const (
	// openFor is the pause between probes. It can be short because no caller
	// waits on a probe.
	openFor    = 250 * time.Millisecond
	sweepEvery = time.Second
	// sweepRest is the pause between sweeps that find plenty to delete.
	sweepRest = 5 * time.Millisecond
)

// A lane carries ops to Redis in order. Ops that arrive while a batch is out share the
// next, which goes when that is answered, or sooner if they are many: see overlap.go.
//
// The queue is bounded by the callers: an admission waits no longer than the
// timeout, and an outage keeps the settlements of holds made before it, and at most
// maxBacklog more.
type lane struct {
	breaker *gobreaker.CircuitBreaker[struct{}]
	work    chan struct{}
	left    chan struct{} // the last caller has left some batch
	down    atomic.Bool   // cause is set

	turn   sync.Mutex // held by run, or by a caller: see direct.go
	sender *sender
	unsure *batch // a caller sent it and had no answer
	behind *batch // it is out behind the batch in hand

	spare sync.Pool // of *contents

	mu      sync.Mutex
	queue   []*batch
	sums    map[sum]position // in queue
	half    int              // the most entries in the queue's first batch
	cause   error            // of the breaker's being open
	stopped bool
}

func newLane(s *sender) *lane {
	return &lane{
		sender: s,
		half:   maxDraws,
		spare:  sync.Pool{New: func() any { return new(contents) }},
		sums:   map[sum]position{},
		work:   make(chan struct{}, 1),
		left:   make(chan struct{}, 1),
		// One failure is enough: it is a whole batch's, after the client's retries.
		// Callers' contexts never reach Redis, so they cannot cause one.
		breaker: gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
			Timeout:     openFor,
			ReadyToTrip: func(gobreaker.Counts) bool { return true },
		}),
	}
}

// run serves the lane until it is stopped and has nothing left to write.
func (l *lane) run() error {
	defer l.sender.dismiss()
	renew := time.NewTicker(l.sender.opts.Lease / 4)
	defer renew.Stop()
	sweep := time.NewTimer(sweepEvery)
	defer sweep.Stop()
	for {
		var err error
		select {
		case <-l.work:
			err = l.inTurn(l.serve)
		case <-renew.C:
			err = l.inTurn(l.renew)
		case <-sweep.C:
			err = l.inTurn(func() error { return l.sweep(sweep) })
		}
		if errors.Is(err, errDrained) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

var errDrained = errors.New("the lane is stopped and empty")

// inTurn runs step after any batch that a caller left unanswered, and before the chores.
func (l *lane) inTurn(step func() error) (err error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	if b := l.unsure; b != nil {
		l.unsure, err = nil, l.deliver(b)
	}
	if err == nil {
		err = step()
	}
	if err == nil && l.sender.views.busy() {
		err = l.handIn()
	}
	for len(l.sender.undescribed) > 0 && !l.down.Load() {
		if l.guard(l.sender.describe) != nil && err == nil {
			err = l.deliver(nil)
		}
	}
	return err
}

func (l *lane) serve() error {
	b, stopped := l.next()
	if b != nil {
		return l.deliverRun(b)
	}
	s := l.sender
	if stopped && !s.heardAt.IsZero() && !l.down.Load() && len(s.views.owed) == 0 {
		// Only this process may have seen what Redis has just lost. No batch comes after
		// one that fails here, so that needs no answer.
		if s.send(newBatch(new(contents)), false, false) != nil {
			return errDrained
		}
	}
	if stopped && len(s.views.owed) == 0 {
		return errDrained
	}
	return nil
}

func (l *lane) renew() error {
	if l.sender.holds == 0 {
		return nil
	}
	return l.deliver(nil)
}

func (l *lane) sweep(next *time.Timer) (err error) {
	var more bool
	failed := l.guard(func() (err error) {
		more, err = l.sender.sweep()
		return err
	})
	// An idle process calls too, to hear of a loss or a reset.
	if heardAt := l.sender.heardAt; failed != nil || !heardAt.IsZero() && time.Since(heardAt) > sweepEvery/2 {
		err = l.deliver(nil)
	}
	l.sender.refreshDirect()
	if next.Reset(sweepEvery); more {
		next.Reset(sweepRest)
	}
	return err
}

// handIn puts back some of what Redis lost, or reads again some of what is doubted, in
// turn with callers' batches, which take along what is owed on their own accounts.
func (l *lane) handIn() error {
	b := newBatch(new(contents))
	b.add(&ledger.Op{Verb: ledger.Read, Draws: l.sender.views.due(maxDraws / 4)})
	b.entries[0].sent, b.chore = true, true
	l.signal()
	return l.deliver(b)
}

// pendingLocked returns the batches that come after the one in hand. It needs the turn.
func (l *lane) pendingLocked() []*batch {
	if l.behind == nil {
		return l.queue
	}
	return append([]*batch{l.behind}, l.queue...)
}

// next takes the oldest batch, and marks the ops in it that are still wanted.
func (l *lane) next() (b *batch, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return nil, l.stopped
	}
	return l.nextLocked(), l.stopped
}

func (l *lane) nextLocked() *batch {
	clear(l.sums)
	b := l.queue[0]
	l.queue[0] = nil
	if l.queue = l.queue[1:]; len(l.queue) > 0 || l.stopped {
		l.signal()
	}
	for i := range b.entries {
		e := &b.entries[i]
		e.sent = e.verb == ledger.Settle || !e.gone && !b.over
	}
	return b
}
