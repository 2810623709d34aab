package redisbudget

import (
	"errors"
	"fmt"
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
	// largeBatch is the draws at which a script's fixed cost stops mattering.
	largeBatch    = maxDraws / 2
	longestLinger = time.Millisecond
)

// A lane carries ops to Redis in order, one batch at a time. Ops that arrive
// while a batch is out share the next.
//
// The queue is bounded by the callers: an admission waits no longer than the
// timeout, and an outage keeps the settlements of holds made before it, and at most
// maxBacklog more.
type lane struct {
	timeout time.Duration
	breaker *gobreaker.CircuitBreaker[struct{}]
	work    chan struct{}
	left    chan struct{} // the last caller has left some batch
	down    atomic.Bool   // cause is set

	turn   sync.Mutex // held by run, or by a caller: see direct.go
	sender *sender
	unsure *batch // a caller sent it and had no answer

	spare sync.Pool // of *contents

	mu      sync.Mutex
	queue   []*batch
	sums    map[sum]position // in queue
	cause   error            // of the breaker's being open
	stopped bool
}

func newLane(s *sender) *lane {
	return &lane{
		sender:  s,
		timeout: s.opts.Timeout,
		spare:   sync.Pool{New: func() any { return new(contents) }},
		sums:    map[sum]position{},
		work:    make(chan struct{}, 1),
		left:    make(chan struct{}, 1),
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
	if err == nil && len(l.sender.views.owed) > 0 {
		err = l.handIn()
	}
	if err == nil || errors.Is(err, errDrained) {
		l.sender.describe()
	}
	return err
}

func (l *lane) serve() error {
	b, stopped := l.next()
	switch {
	case b != nil:
		return l.deliver(b)
	case stopped && len(l.sender.views.owed) == 0:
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

// handIn puts back some of what Redis lost, in turn with callers' batches, which
// take along what is owed on their own accounts.
func (l *lane) handIn() error {
	b := newBatch(new(contents))
	b.add(&ledger.Op{Verb: ledger.Read, Draws: l.sender.views.nextOwed(maxDraws / 4)})
	b.entries[0].sent = true
	l.signal()
	return l.deliver(b)
}

// next takes the oldest batch, and marks the ops in it that are still wanted.
func (l *lane) next() (b *batch, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return nil, l.stopped
	}
	clear(l.sums)
	b, l.queue[0] = l.queue[0], nil
	if l.queue = l.queue[1:]; len(l.queue) > 0 || l.stopped {
		l.signal()
	}
	for i := range b.entries {
		e := &b.entries[i]
		e.sent = e.verb == ledger.Settle || !e.gone && !b.over
	}
	return b, l.stopped
}

// deliver sends b until Redis answers; a nil b only renews the lease. The same
// batch is the breaker's probe, because only its answer tells whether a copy
// that timed out has run. It fails only if the lane is stopped in an outage.
func (l *lane) deliver(b *batch) error {
	if b == nil {
		b = newBatch(new(contents))
	}
	for void := false; ; void = true {
		if l.breaker.State() == gobreaker.StateOpen {
			time.Sleep(openFor)
		}
		l.mu.Lock()
		last := l.stopped
		l.mu.Unlock()
		err := l.guard(func() error { return l.sender.send(b, void, false) })

		if err == nil {
			l.answered(b)
			return nil
		}
		l.mu.Lock()
		b.end(err)
		l.mu.Unlock()
		if last {
			return l.discard(b, err)
		}
		l.sender.mend(err)
	}
}

// answered finishes with b. Whatever it can leave until the next batch is on its way, it
// does, so that Redis and this process work at the same time.
func (l *lane) answered(b *batch) {
	if len(l.sender.views.owed) == 0 && l.waiting() < largeBatch {
		l.wake(b)
		l.linger(b)
	}
	if len(l.sender.views.owed) == 0 && l.waiting() > 0 {
		l.sender.meanwhile = func() { l.finish(b) }
	} else {
		l.finish(b)
	}
}

// linger waits until b's callers have run, so that those who come straight back share
// the next script.
func (l *lane) linger(b *batch) {
	if len(b.entries) < 2 {
		return
	}
	timer := time.NewTimer(longestLinger)
	defer timer.Stop()
	for b.users.Load() > 1 {
		select {
		case <-l.left:
		case <-timer.C:
			return
		}
	}
}

// waiting returns the draws in the next batch.
func (l *lane) waiting() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return 0
	}
	return len(l.queue[0].draws)
}

func (l *lane) finish(b *batch) {
	l.wake(b)
	l.sender.remember(b)
	l.release(b)
}

// guard runs one exchange behind the breaker. A failure turns away all who wait.
func (l *lane) guard(exchange func() error) error {
	_, err := l.breaker.Execute(func() (struct{}, error) { return struct{}{}, exchange() })
	l.mu.Lock()
	was := l.cause
	switch {
	case err == nil:
		l.cause = nil
	case !errors.Is(err, gobreaker.ErrOpenState):
		l.cause = unavailable(err)
		for _, b := range l.queue {
			b.end(l.cause)
		}
	}
	cause := l.cause
	l.down.Store(cause != nil)
	l.mu.Unlock()

	if log, key := l.sender.opts.Logger, l.sender.keys[0]; was == nil && cause != nil {
		l.sender.watchers.Tell(ledger.News{Err: cause})
		log.Error("costcap: Redis is unavailable", "key", key, "cause", err)
	} else if was != nil && cause == nil {
		l.sender.watchers.Tell(ledger.News{})
		log.Info("costcap: Redis is back", "key", key)
	}
	return cause
}

// wake lets the callers of an answered batch go, once. It gives back what was admitted
// for those who have left, and tells those who wait for a verdict.
func (l *lane) wake(b *batch) {
	if b.woken {
		return
	}
	b.woken = true
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range b.entries {
		if e := &b.entries[i]; e.admitted && (e.gone || b.over) {
			op := undoing(b.drawsOf(e))
			l.addLocked(&op, false)
		} else if e.verdict != nil {
			e.verdict <- e.expected
		}
	}
	b.end(nil)
}

// discard empties the queue, and reports the settlements in it and in out.
func (l *lane) discard(out *batch, cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for _, b := range append(l.queue, out) {
		for _, e := range b.entries {
			if e.verb == ledger.Settle {
				n++
			}
			if e.verdict != nil {
				close(e.verdict)
			}
		}
	}
	if l.queue, l.sender.views.owed = nil, nil; n == 0 {
		l.signal()
		return nil
	}
	return fmt.Errorf("redisbudget: %d settlements were not written, so their holds will be charged as estimates: %w", n, cause)
}
