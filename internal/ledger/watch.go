package ledger

import (
	"slices"
	"sync"
)

// Notify wakes whoever waits on c, which has room for one, and never blocks.
func Notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Watchers passes a store's news on. The zero value is ready for use.
type Watchers struct {
	mu   sync.Mutex
	tell []func(News) bool
}

// Watch has tell called with all news, until it returns false. It must not block.
func (w *Watchers) Watch(tell func(News) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tell = append(w.tell, tell)
}

// Tell passes n on.
func (w *Watchers) Tell(n News) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tell = slices.DeleteFunc(w.tell, func(tell func(News) bool) bool { return !tell(n) })
}
