package redisbudget

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A caller that finds its lane idle sends its batch itself, because waking the lane
// and the courier takes as long as a round trip to a nearby Redis. Nothing can interrupt
// it, so it tries only briefly, and then leaves the batch to the lane to send again.

const (
	// longestTry bounds each of the client's steps in a caller's try.
	longestTry = 50 * time.Millisecond
	// nearby is how many of the last round trip a try must have room for. One that runs
	// out costs a connection.
	nearby = 50
)

func (s *sender) try() time.Duration { return min(s.opts.Timeout/16, longestTry) }

// refreshDirect copies the client, with any hooks that it has been given since, under
// a short timeout. A Cluster client has no such copy.
func (s *sender) refreshDirect() {
	client, ok := s.client.(*redis.Client)
	if !ok || min(client.Options().ReadTimeout, client.Options().WriteTimeout) < 0 { // it must not touch deadlines
		return
	}
	if s.direct = client.WithTimeout(s.try()); !bounded(s.direct.Options()) {
		s.direct = nil
	}
}

// bounded reports whether a client's timeouts cover all that a command waits for. They
// do not cover callbacks, and maintenance notices lengthen them.
func bounded(o *redis.Options) bool {
	return o.OnConnect == nil && o.Limiter == nil &&
		o.CredentialsProvider == nil && o.CredentialsProviderContext == nil && o.StreamingCredentialsProvider == nil &&
		(o.MaintNotificationsConfig == nil || o.MaintNotificationsConfig.Mode == maintnotifications.ModeDisabled)
}

// hasTime reports whether a try should end well before ctx's deadline.
func hasTime(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline) > 4*longestTry
}

// claimLocked takes the turn for a caller, if the lane has nothing else to do.
func (l *lane) claimLocked() bool {
	if len(l.queue) > 0 || l.cause != nil || !l.turn.TryLock() {
		return false
	}
	if s := l.sender; s.direct == nil || s.took > s.try()/nearby || l.unsure != nil || len(s.views.owed) > 0 {
		l.turn.Unlock()
		return false
	}
	return true
}

// lead sends the batch that its caller began, in the turn that it has claimed.
func (l *lane) lead() {
	s, returned := l.sender, false
	b, _ := l.next()
	defer func() {
		if !returned { // one of the client's hooks panicked
			l.mu.Lock()
			b.entries[0].gone = true
			l.mu.Unlock()
			l.release(b)
		}
		if l.unsure != nil || s.views.busy() || len(s.undescribed) > 0 {
			l.signal()
		}
		l.turn.Unlock()
	}()
	l.unsure = b
	if s.send(b, false, true) == nil {
		l.unsure = nil
		l.finish(b)
	}
	returned = true
}
