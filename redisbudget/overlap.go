package redisbudget

import (
	"slices"
	"time"
)

// With one batch out at a time, Redis and this process each wait while the other works.
// So a crowd of callers is split in two, and one half's batch goes behind the other's.

const (
	// worthAScript is the fewest ops for which that repays a script's fixed cost.
	worthAScript = 16
	// longestRun is how long overlapping batches may put off the lane's chores.
	longestRun = 50 * time.Millisecond
)

// deliverRun delivers b, and each batch that goes out before the last is answered.
func (l *lane) deliverRun(b *batch) error {
	for began := time.Now(); b != nil; {
		if time.Since(began) < longestRun && l.sender.mayOverlap() {
			if l.behind = l.nextBehind(b); l.behind != nil {
				l.sender.launchBoth(b, l.behind)
			}
		}
		if err := l.deliver(b); err != nil {
			return err
		}
		b, l.behind = l.behind, nil
	}
	return nil
}

// mayOverlap is false far from Redis, where a further round trip or connection could
// cost callers their timeout.
func (s *sender) mayOverlap() bool {
	return !s.heardAt.IsZero() && s.took < s.try()/4 && !s.views.busy()
}

// nextBehind takes the next batch, if it should not wait for b's answer. It must if a caller
// has left b, since what is admitted for that one is given back before anything else.
func (l *lane) nextBehind(b *batch) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 || len(l.queue) == 1 && len(l.queue[0].entries) < worthAScript ||
		b.over || slices.ContainsFunc(b.entries, func(e entry) bool { return e.gone }) {
		return nil
	}
	return l.nextLocked()
}

// halveLocked sizes the next batch, as the callers of b are about to come back.
func (l *lane) halveLocked(b *batch) {
	crowd := len(b.entries)
	if l.behind != nil {
		crowd += len(l.behind.entries)
	}
	for _, each := range l.queue[:min(len(l.queue), 2)] {
		crowd += len(each.entries)
	}
	if l.half = maxDraws; crowd >= 2*worthAScript && l.sender.mayOverlap() {
		l.half = min((crowd+1)/2, maxDraws)
	}
}
