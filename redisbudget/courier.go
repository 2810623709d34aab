package redisbudget

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/redis/go-redis/v9"
)

var errSilent = errors.New("no answer")

// A courier is the goroutine that waits on the client, whose sockets ignore deadlines
// by default. It is kept between scripts, since go-redis needs a deep stack.
type courier struct {
	errands chan func() error
	results chan error
}

// eval returns by ctx's deadline.
func (s *sender) eval(ctx context.Context, script *redis.Script, keys []string, args ...any) (*redis.Cmd, error) {
	var cmd *redis.Cmd
	err := s.do(ctx, func() error {
		cmd = script.Run(ctx, s.client, keys, args...)
		return cmd.Err()
	})
	if err != nil { // the errand may still be running
		return nil, err
	}
	return cmd, nil
}

// do has the courier run errand, and returns by ctx's deadline.
func (s *sender) do(ctx context.Context, errand func() error) error {
	if s.courier == nil {
		c := &courier{make(chan func() error, 1), make(chan error, 1)}
		s.courier = c
		go func() {
			for errand := range c.errands {
				c.results <- errand()
			}
		}()
	}
	s.courier.errands <- errand
	if f := s.meanwhile; f != nil {
		runtime.Gosched() // the courier goes first
		s.meanwhile = nil
		f()
	}
	var err error
	select {
	case err = <-s.courier.results:
		if err == nil {
			return nil
		}
	case <-ctx.Done():
		s.dismiss()
	}
	// Callers must not mistake this deadline for their own.
	if err == nil || errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w within %v", errSilent, s.opts.Timeout)
	}
	return err
}

// dismiss lets the courier end once the client has returned.
func (s *sender) dismiss() {
	if s.courier != nil {
		close(s.courier.errands)
		s.courier = nil
	}
}
