package redisbudget

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/costcap/costcap/budget"
	"github.com/costcap/costcap/internal/redistest"
)

// A trap springs on the next batch that a caller sends itself.
type trap struct {
	spring atomic.Pointer[func(send func() error) error]
}

func (h *trap) around(ctx context.Context, _ redis.Cmder, send func() error) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= longestTry {
		if spring := h.spring.Swap(nil); spring != nil {
			return (*spring)(send)
		}
	}
	return send()
}

// until repeats call until spring has run, and returns how often that was. On a busy
// machine Redis may not seem near at first.
func (h *trap) until(t *testing.T, call func(), spring func(send func() error) error) (calls int64) {
	h.spring.Store(&spring)
	for began := time.Now(); h.spring.Load() != nil; calls++ {
		require.Less(t, time.Since(began), time.Minute, "no caller sent its own script")
		call()
		time.Sleep(time.Millisecond)
	}
	return calls
}

func trapped(t *testing.T) (*redistest.Server, *budget.Limiter, *trap) {
	server, trap := redistest.Start(t), new(trap)
	client := server.Client()
	l := limiter(t, openStore(t, client, Options{Timeout: 10 * time.Second}), perUser(budget.Requests(1e6), budget.Lifetime()))
	require.NoError(t, l.Take(bob))
	client.AddHook(onBatch(trap.around)) // late, as instrumentation can be
	return server, l, trap
}

func TestCallersOwnScriptThatStallsCountsOnce(t *testing.T) {
	t.Parallel()
	server, l, trap := trapped(t)
	calls := trap.until(t, func() { require.NoError(t, l.Take(alice)) }, func(send func() error) error {
		server.Freeze()
		defer server.Thaw()
		err := send()
		assert.Error(t, err)
		return err
	})
	assert.Equal(t, calls, balance(t, l).Spent.Int64())
}

func TestCallerThatSendsItsOwnScriptCanLeave(t *testing.T) {
	t.Parallel()
	server, l, trap := trapped(t)
	ctx, cancel := context.WithCancel(alice)
	defer cancel()
	var err error
	calls := trap.until(t, func() { err = l.Take(ctx) }, func(send func() error) error {
		server.Freeze()
		cancel()
		return send()
	})
	require.ErrorIs(t, err, context.Canceled)
	server.Thaw()
	require.Eventually(t, func() bool { return balance(t, l).Spent.Int64() == calls-1 }, 10*time.Second, 10*time.Millisecond)
}

// A tunnel is a connection that has no deadlines.
type tunnel struct {
	net.Conn
	t *testing.T
}

func (c tunnel) SetWriteDeadline(time.Time) error {
	c.t.Error("a deadline was set")
	return nil
}

func TestClientWithoutDeadlinesGetsNone(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{
		Addr: redistest.Start(t).Addr, ReadTimeout: -2, WriteTimeout: -2,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return tunnel{conn, t}, err
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	l := limiter(t, openStore(t, client, Options{Timeout: 10 * time.Second}), lifetime...)
	for range 50 {
		require.NoError(t, l.Take(alice))
		time.Sleep(time.Millisecond)
	}
}

func TestCallerDoesNotSendWhatItCouldNotBound(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for name, c := range map[string]struct {
		client redis.Options
		store  Options
		took   time.Duration
		want   bool
	}{
		"by default":            {took: 500 * time.Microsecond, want: true},
		"far from Redis":        {took: 2 * time.Millisecond},
		"with a short Timeout":  {store: Options{Timeout: 5 * time.Millisecond}, took: 500 * time.Microsecond},
		"fetching credentials":  {client: redis.Options{CredentialsProvider: func() (_, _ string) { return }}},
		"with work to do first": {client: redis.Options{OnConnect: func(context.Context, *redis.Conn) error { return nil }}},
	} {
		c.client.Addr = server.Addr
		client := redis.NewClient(&c.client)
		require.NoError(t, client.Ping(alice).Err())
		l := openStore(t, client, c.store).lanes[0]
		l.sender.refreshDirect()
		l.sender.took = c.took
		if assert.Equal(t, c.want, l.claimLocked(), name); !l.turn.TryLock() && !c.want {
			t.Errorf("%s: the turn was kept", name)
		}
		l.turn.Unlock()
		require.NoError(t, client.Close())
	}
}

func TestHookThatPanicsInACallerLeavesTheStoreInStep(t *testing.T) {
	t.Parallel()
	_, l, trap := trapped(t)
	calls := trap.until(t, func() {
		defer func() { _ = recover() }()
		assert.NoError(t, l.Take(alice))
	}, func(send func() error) error {
		panic(send())
	})
	require.NoError(t, l.Take(alice, budget.Requests(100)))
	require.Eventually(t, func() bool { return balance(t, l).Spent.Int64() == calls-1+100 }, 10*time.Second, 10*time.Millisecond,
		"what was admitted for the caller that panicked is given back")
}
