package budget

import (
	"container/list"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/costcap/costcap/internal/ledger"
)

// Holds in other processes end unannounced, so the head of a queue polls, ever
// more slowly.
const (
	firstPoll = 10 * time.Millisecond
	lastPoll  = 500 * time.Millisecond
)

// Calls that waited out a pause resume over half its length, within these bounds.
const (
	leastSpread = 100 * time.Millisecond
	mostSpread  = 5 * time.Second
)

// A lobby is where a process's calls wait, in one queue for each account that
// is in their way. Only the head of a queue asks the store, and it wakes those
// behind it that the answer concerns. A newcomer passes a queue only if it
// leaves room for everyone in it.
type lobby struct {
	standby *ledger.Memory // the ledger while the store is away, which all who wait here share
	tickets atomic.Int64
	waiting atomic.Int64 // changed under mu; calls skip mu while it is zero

	mu     sync.Mutex
	queues map[ledger.Key]*queue
}

type queue struct {
	key     ledger.Key
	began   time.Time
	waiters list.List // of *waiter, by ticket
	all     int64     // the sum of their amounts
	firm    int64     // the part of it that is a known cost
}

func (q *queue) head() *waiter { return q.waiters.Front().Value.(*waiter) }

type waiter struct {
	ticket int64
	wake   chan struct{}
	poll   time.Duration

	// Changed under lobby.mu.
	queue        *queue
	place        *list.Element
	amount, firm int64
	called       bool      // woken because there was room for it and all before it
	turn         time.Time // if called, when it may go
}

func (w *waiter) signal() { ledger.Notify(w.wake) }

func (l *lobby) arrive() *waiter {
	return &waiter{ticket: l.tickets.Add(1), wake: make(chan struct{}, 1), poll: firstPoll}
}

// aheadLocked returns what the calls ahead of w want of d's account. A nil w is
// a newcomer. The oldest waiter yields to nobody, so there is no deadlock.
func (l *lobby) aheadLocked(d *ledger.Draw, w *waiter) (all, firm int64) {
	q := l.queues[d.Key()]
	switch {
	case q == nil, !d.Rule.Counts(), w != nil && w.ticket <= q.head().ticket:
		return 0, 0
	case w == nil || w.ticket > q.waiters.Back().Value.(*waiter).ticket:
		return q.all, q.firm
	case w.queue == q && w.called:
		return 0, 0
	case w.queue == q:
		return q.all - w.amount, 0
	default:
		return q.all, 0
	}
}

// yield makes c's next try leave room for those ahead of it.
func (l *lobby) yield(c *call, w *waiter) {
	if l.waiting.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.op.Guarded = w != nil
	for i := range c.op.Draws {
		d := &c.op.Draws[i]
		all, _ := l.aheadLocked(d, w)
		d.Ahead = min(max(all, 0), ledger.Most)
		c.op.Guarded = c.op.Guarded || d.Ahead > 0
	}
}

func (l *lobby) firmAhead(d *ledger.Draw, w *waiter) int64 {
	if l.waiting.Load() == 0 {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_, firm := l.aheadLocked(d, w)
	return min(max(firm, 0), ledger.Most)
}

// join puts w in the queue for d's account, unless the lobby is full.
func (l *lobby) join(w *waiter, d *ledger.Draw, most int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.queue == nil && l.waiting.Load() >= int64(most) {
		return false
	}
	if w.queue == nil || w.queue.key != d.Key() {
		l.leaveLocked(w)
		l.enterLocked(w, d.Key())
	}
	var firm int64
	if d.Stage == ledger.Spent {
		firm = d.Amount
	}
	w.queue.all += d.Amount - w.amount
	w.queue.firm += firm - w.firm
	w.amount, w.firm, w.called, w.turn = d.Amount, firm, false, time.Time{}
	return true
}

func (l *lobby) enterLocked(w *waiter, key ledger.Key) {
	q := l.queues[key]
	if q == nil {
		q = &queue{key: key, began: time.Now()}
		l.queues[key] = q
	}
	before := q.waiters.Back()
	for before != nil && before.Value.(*waiter).ticket > w.ticket {
		before = before.Prev()
	}
	if before == nil {
		w.place = q.waiters.PushFront(w)
	} else {
		w.place = q.waiters.InsertAfter(w, before)
	}
	w.queue = q
	l.waiting.Add(1)
}

func (l *lobby) leave(w *waiter) {
	if w.queue == nil { // only w's own goroutine sets it
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaveLocked(w)
}

func (l *lobby) leaveLocked(w *waiter) {
	q := w.queue
	if q == nil {
		return
	}
	wasHead := q.head() == w
	q.waiters.Remove(w.place)
	q.all, q.firm = q.all-w.amount, q.firm-w.firm
	w.queue, w.amount, w.firm = nil, 0, 0
	l.waiting.Add(-1)
	if q.waiters.Len() == 0 {
		delete(l.queues, q.key)
	} else if wasHead {
		q.head().signal()
	}
}

// await returns when w should try again: when it is woken, at giveUp, or, at
// the head of its queue, once least has passed or it is time to poll.
func (l *lobby) await(ctx context.Context, w *waiter, least time.Duration, giveUp time.Time) error {
	l.mu.Lock()
	head := w.queue.head() == w
	l.mu.Unlock()
	sleep := time.Until(giveUp)
	if head {
		if least == 0 {
			least = w.poll/2 + rand.N(w.poll/2)
			w.poll = min(2*w.poll, lastPoll)
		}
		// A refund in another process can end a long wait for a refill early.
		sleep = min(sleep, least, 2*lastPoll)
	}
	if err := nap(ctx, sleep, w.wake); err != nil {
		return err
	}
	l.mu.Lock()
	turn := w.turn
	l.mu.Unlock()
	if turn.IsZero() {
		return nil
	}
	return nap(ctx, min(time.Until(turn), time.Until(giveUp)), nil)
}

// nap leaves a passed deadline to its caller, who has a better error for it.
func nap(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return ctx.Err()
		}
	}
	return nil
}

// callNext wakes those behind the admitted head w that fit in what it left of
// d's account. One by one, a queue could drain more slowly than it grew.
func (l *lobby) callNext(w *waiter, d *ledger.Draw) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.queue.head() != w || w.called {
		return
	}
	free := d.Rule.For(&d.State).Cap - d.Rule.Used(&d.State) - d.State.Held
	var gap time.Duration
	if d.Rule.Kind == ledger.Pause {
		free, gap = ledger.Most, min(max(time.Since(w.queue.began)/2, leastSpread), mostSpread)/time.Duration(w.queue.waiters.Len())
	}
	turn := time.Now().Add(-rand.N(gap + 1)) // out of step with other processes
	for e := w.place.Next(); e != nil; e = e.Next() {
		next := e.Value.(*waiter)
		if free -= next.amount; free < 0 {
			return
		}
		if next.called, turn = true, turn.Add(gap); gap > 0 {
			next.turn = turn
		}
		next.signal()
	}
}

// nudge tells the queues for draws that room may have come free.
func (l *lobby) nudge(draws []ledger.Draw) {
	if l.waiting.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range draws {
		if q := l.queues[draws[i].Key()]; q != nil {
			q.head().signal()
		}
	}
}
