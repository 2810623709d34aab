// Package redisbudget keeps a budget ledger in Redis 7 or later, or Valkey, so
// that one cap holds across processes.
package redisbudget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/costcap/costcap/budget"
	"github.com/costcap/costcap/internal/ledger"
)

// Options tunes a [Store]. The zero value is ready for production.
type Options struct {
	// Prefix starts every key. Stores with one Prefix share a ledger. The
	// default is "costcap".
	Prefix string
	// Timeout is how long a call waits for Redis, whatever the client's own
	// timeouts are. The default is 750ms. A lone call may run the client's hooks on
	// its own goroutine, so they must heed their context; and if Redis stalls just
	// then, it notices a cancellation about 50ms late.
	Timeout time.Duration
	// Lease is how long after a process was last heard from its holds become
	// estimates. A live process renews it. The default is 30s; the least, 100ms.
	Lease time.Duration
	// Remember is the bytes of memory for recent users' counts, to put back if Redis
	// loses them. Shared limits are always remembered. The default, 64 MiB, is good
	// for the last 115,000 counts or more.
	Remember int
	// Logger is told when Redis goes away, comes back, or has lost data. The default
	// is slog.Default().
	Logger *slog.Logger
}

const (
	defaultPrefix   = "costcap"
	defaultTimeout  = 750 * time.Millisecond
	defaultLease    = 30 * time.Second
	defaultRemember = 64 << 20
	minLease        = 100 * time.Millisecond
)

// A Store is a [budget.Store] in Redis. Calls that arrive together share one
// Lua script, and each takes effect once, however often it is resent.
//
// It fails closed. When Redis errs or is silent for Timeout, a breaker opens and
// calls are refused at once with [budget.ErrUnavailable]. The Store keeps their
// settlements, probes in the background, and writes them when Redis is back.
// If Redis is back with less than it had, the Store puts back what it last saw.
//
// A Store is safe for concurrent use. Make one for the process, and Close it.
type Store struct {
	client   redis.UniversalClient
	prefix   string
	watchers ledger.Watchers
	lanes    []*lane // one for all shards; on Cluster, one for each
	slicer   *ledger.Slicer
	start    func()
	close    func() error
}

// New returns a Store that uses client, which stays the caller's to close. It
// does no I/O, so Redis need not be up yet.
func New(client redis.UniversalClient, opts Options) (*Store, error) {
	return newStore(client, opts, loadScripts(luaSource))
}

func newStore(client redis.UniversalClient, opts Options, scripts scripts) (*Store, error) {
	opts.Prefix = cmp.Or(opts.Prefix, defaultPrefix)
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	opts.Lease = cmp.Or(opts.Lease, defaultLease)
	opts.Remember, opts.Logger = cmp.Or(opts.Remember, defaultRemember), cmp.Or(opts.Logger, slog.Default())
	if err := check(client, opts); err != nil {
		return nil, fmt.Errorf("%w: redisbudget: %w", budget.ErrInvalid, err)
	}
	keys := shardKeys(opts.Prefix)
	width := shards
	// A cluster client with a slot map of its own fronts plain servers, as for
	// Sentinel, and must agree with plain clients on where leases are kept.
	if cluster, ok := client.(*redis.ClusterClient); ok && cluster.Options().ClusterSlots == nil {
		width = 1
	}
	s := &Store{client: client, prefix: opts.Prefix}
	for i := 0; i < shards; i += width {
		s.lanes = append(s.lanes, newLane(newSender(client, scripts, keys[i:i+width], opts, &s.watchers)))
	}

	// Shared limits are in the first lane, which renews its lease at a quarter of the term.
	s.slicer = ledger.NewSlicer(s.apply, func() bool { return !s.lanes[0].down.Load() }, opts.Lease/2)

	var running sync.WaitGroup
	errs := make([]error, len(s.lanes))
	s.start = sync.OnceFunc(func() {
		for i, l := range s.lanes {
			running.Go(func() { errs[i] = l.run() })
		}
	})
	s.close = sync.OnceValue(func() error {
		s.start()
		s.slicer.Close()
		for _, l := range s.lanes {
			l.stop()
		}
		running.Wait()
		return errors.Join(errs...)
	})
	return s, nil
}

func check(client redis.UniversalClient, opts Options) error {
	switch c := client.(type) {
	case nil:
		return errors.New("the client is nil: pass one from redis.NewClient")
	case *redis.Client:
		if c == nil {
			return check(nil, opts)
		}
	case *redis.Ring, *redis.MultiDBClient:
		return fmt.Errorf("a %T moves keys to a server where the budget is unspent: use one server, Sentinel or Cluster", c)
	}
	switch {
	case strings.ContainsAny(opts.Prefix, "{}"):
		return fmt.Errorf("the Prefix %q has a brace, which would choose the Cluster slot: leave it out", opts.Prefix)
	case opts.Timeout < time.Millisecond:
		return fmt.Errorf("the Timeout is %v: it must be 1ms or more, such as time.Second", opts.Timeout)
	case opts.Remember < 1<<16:
		return fmt.Errorf("Options.Remember is %d: it is in bytes, and must be 65536 or more", opts.Remember)
	case opts.Lease < minLease:
		return fmt.Errorf("the Lease is %v: it must be %v or more, such as time.Minute", opts.Lease, minLease)
	}
	return nil
}

// Apply implements [budget.Store].
func (s *Store) Apply(ctx context.Context, op *ledger.Op) error {
	s.start()
	err := s.slicer.Apply(ctx, op)
	for i := 0; err != nil && op.Verb == ledger.Admit && i < len(op.Draws); i++ {
		s.lanes[shardOf(op.Draws[i].Subject)%len(s.lanes)].sender.lastSeen(op.Draws[i : i+1])
	}
	return err
}

func (s *Store) apply(ctx context.Context, op *ledger.Op) error {
	if len(s.lanes) > 1 {
		return s.applyAcross(ctx, op)
	}
	return s.lanes[0].apply(ctx, op)
}

// Watch implements [budget.Store].
func (s *Store) Watch(tell func(ledger.News) bool) { s.watchers.Watch(tell) }

// Close writes the settlements that are still waiting, puts back anything that Redis
// has just lost, and stops the Store. If Redis is away, its error says what was not
// written. Holds that are left become estimates. It does not close the client.
func (s *Store) Close() error { return s.close() }
