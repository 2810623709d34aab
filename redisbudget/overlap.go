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
	for began := time.Now(); b != nil; b, l.unsure = l.unsure, nil {
		if s := l.sender; time.Since(began) < longestRun && !s.heardAt.IsZero() && !s.views.busy() {
			if l.unsure = l.behind(b); l.unsure != nil {
				s.launchBoth(b, l.unsure)
			}
		}
		if err := l.deliver(b); err != nil {
			return err
		}
	}
	return nil
}

// behind takes the next batch, if it should not wait for b's answer. It must if a caller
// has left b, since what is admitted for that one is given back before anything else.
func (l *lane) behind(b *batch) *batch {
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
	if l.unsure != nil {
		crowd += len(l.unsure.entries)
	}
	for _, each := range l.queue[:min(len(l.queue), 2)] {
		crowd += len(each.entries)
	}
	if l.half = maxDraws; crowd >= 2*worthAScript {
		l.half = min((crowd+1)/2, maxDraws)
	}
}
