package redisbudget

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A flight is one copy of a batch on its way to Redis.
//
// A busy sender has two, so that Redis runs one while this process deals with the other.
// The second is behind the first: apply.lua does nothing with it unless the first has
// been applied. If anything goes amiss both are abandoned, and their batches are sent
// again in order.
type flight struct {
	ctx     context.Context
	cancel  context.CancelFunc
	began   time.Time
	behind  bool
	courier *courier   // nil for a caller's try
	cmd     *redis.Cmd // once it has landed
}

// launch sends b, behind any batch that is out.
func (s *sender) launch(b *batch, void, direct bool, deadline time.Time) {
	f, now := &flight{began: time.Now(), behind: len(s.flights) > 0}, s.latest.Load()
	f.ctx, f.cancel = context.WithDeadline(context.Background(), deadline)
	h := header{
		keys:     s.keys,
		lease:    s.lease,
		sequence: s.sequence + bit(f.behind),
		term:     s.opts.Lease.Microseconds(),
		holding:  s.holds > 0 || f.behind,
		behind:   f.behind,
		summed:   s.wary == 0,
		views:    s.views,
		now:      now,
		answered: s.answered,
		survived: s.survived,
		notAfter: now + (f.began.Sub(s.heardAt) + s.opts.Timeout).Microseconds(),
	}
	if h.sequence == 1 {
		h.forsaken = s.forsaken
	}
	keys, args := b.encode(void, h)
	if direct {
		f.cmd = s.scripts.apply.Run(f.ctx, s.direct, keys, args...)
	} else {
		f.courier = s.dispatch(func() error {
			f.cmd = s.scripts.apply.Run(f.ctx, s.client, keys, args...)
			return f.cmd.Err()
		})
	}
	s.flights = append(s.flights, f)
}

// launchBoth sends next behind b, which may be out already.
func (s *sender) launchBoth(b, next *batch) {
	for _, each := range []*batch{b, next}[len(s.flights):] {
		s.launch(each, false, false, time.Now().Add(s.opts.Timeout))
		runtime.Gosched() // the courier goes first
	}
}

// land returns the answer to the first flight, which is b's.
func (s *sender) land(b *batch) (r reply, err error) {
	f := s.flights[0]
	defer f.cancel()
	if s.flights = slices.Delete(s.flights, 0, 1); f.courier != nil {
		err = s.await(f.ctx, f.courier)
	} else {
		err = f.cmd.Err()
	}
	if err == nil {
		r, err = decode(f.cmd, len(b.accounts))
	}
	switch {
	case err != nil:
	// If the client sent the batch before it again, that one's answer is the newer.
	case f.behind && r.now < s.views.resetHeard:
		r.outcome = stale
	case !f.behind || r.now >= s.latest.Load():
		s.heard(r.now)
		s.took = s.heardAt.Sub(f.began)
	}
	if err != nil || r.outcome != applied {
		s.abandon()
	}
	return r, err
}

func (s *sender) abandon() {
	for _, f := range s.flights {
		f.cancel()
		f.courier.dismiss()
	}
	s.flights = nil
}
