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
	// nearby is the slowest last round trip after which that is worth doing.
	nearby = time.Millisecond
	// longestTry bounds each of the client's steps in a caller's try.
	longestTry = 50 * time.Millisecond
)

func (s *sender) try() time.Duration { return min(s.opts.Timeout/16, longestTry) }

// refreshDirect copies the client, with any hooks that it has been given since, under
// a short timeout. A Cluster client has no such copy, one may be set never to touch its
// sockets' deadlines, and one that heeds maintenance notices lengthens them by itself.
func (s *sender) refreshDirect() {
	if client, ok := s.client.(*redis.Client); ok && min(client.Options().ReadTimeout, client.Options().WriteTimeout) >= 0 {
		s.direct = client.WithTimeout(s.try())
		if c := s.direct.Options().MaintNotificationsConfig; c != nil && c.Mode != maintnotifications.ModeDisabled {
			s.direct = nil
		}
	}
}

func (s *sender) evalDirect(ctx context.Context, script *redis.Script, keys []string, args ...any) (*redis.Cmd, error) {
	cmd := script.Run(ctx, s.direct, keys, args...)
	return cmd, cmd.Err()
}

// hasTime reports whether a try is sure to end well before ctx's deadline.
func hasTime(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline) > 4*longestTry
}

// claimLocked takes the turn for a caller, if the lane has nothing else to do.
func (l *lane) claimLocked() bool {
	if len(l.queue) > 0 || l.cause != nil || !l.turn.TryLock() {
		return false
	}
	if s := l.sender; s.direct == nil || s.took > nearby || l.unsure != nil || len(s.views.owed) > 0 {
		l.turn.Unlock()
		return false
	}
	return true
}

// lead sends the queue's first batch in the turn that its caller has claimed.
func (l *lane) lead() {
	s := l.sender
	defer func() { // even if one of the client's hooks panics
		if l.unsure != nil || len(s.views.owed) > 0 || len(s.undescribed) > 0 {
			l.signal()
		}
		l.turn.Unlock()
	}()
	b, _ := l.next()
	l.unsure = b
	if s.send(b, false, true) == nil {
		l.unsure = nil
		l.finish(b)
	}
}
