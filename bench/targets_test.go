package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/costcap/costcap/budget"
	"github.com/costcap/costcap/internal/redistest"
)

const (
	rounds = 7
	turn   = 400 * time.Millisecond
)

type contender struct {
	name string
	do   work
}

// A result is of one turn, or the median of several. Times are in microseconds.
type result struct{ rate, p50, redisCPU float64 }

// run has callers repeat do for one turn, and times one call in 64.
func run(b *testing.B, client *redis.Client, callers int, do work) result {
	names, contexts := population()
	var calls atomic.Int64
	var stop atomic.Bool
	var all sync.WaitGroup
	var took []float64
	cpu, began := cpuSeconds(b, client), time.Now()
	time.AfterFunc(turn, func() { stop.Store(true) })
	for caller := range callers {
		all.Go(func() {
			n := 0
			for ; !stop.Load(); n++ {
				var start time.Time
				if caller == 0 && (n < 5000 || n%64 == 0) {
					start = time.Now()
				}
				user := (caller*users/callers + n) * 7919 % users
				if err := do(contexts[user], names[user]); err != nil {
					b.Error(err)
					return
				}
				if !start.IsZero() {
					took = append(took, time.Since(start).Seconds()*1e6)
				}
			}
			calls.Add(int64(n))
		})
	}
	all.Wait()
	n, elapsed := float64(calls.Load()), time.Since(began)
	return result{n / elapsed.Seconds(), median(took), (cpuSeconds(b, client) - cpu) * 1e6 / n}
}

func median(values []float64) float64 {
	if slices.Sort(values); len(values) == 0 {
		return 0
	}
	return values[len(values)/2]
}

// race gives each contender its turns in rotation, after one to warm up, and prints
// and returns their medians.
func race(b *testing.B, client *redis.Client, title string, callers int, field ...contender) map[string]result {
	turns := make([][3][]float64, len(field))
	for round := range rounds + 1 {
		for i, c := range field {
			r := run(b, client, callers, c.do)
			for j, v := range []float64{r.rate, r.p50, r.redisCPU} {
				if round > 0 {
					turns[i][j] = append(turns[i][j], v)
				}
			}
		}
	}
	fmt.Printf("\n%-44s %12s %10s %14s\n", fmt.Sprintf("%s; callers: %d", title, callers), "calls/s", "p50 µs", "Redis µs/call")
	medians := map[string]result{}
	for i, c := range field {
		r := result{median(turns[i][0]), median(turns[i][1]), median(turns[i][2])}
		medians[c.name] = r
		fmt.Printf("  %-42s %12.0f %10.1f %14.2f\n", c.name, r.rate, r.p50, r.redisCPU)
	}
	return medians
}

func fastest(results map[string]result, field []contender) (rate float64) {
	for _, c := range field {
		rate = max(rate, results[c.name].rate)
	}
	return rate
}

// BenchmarkTargets prints the table in docs/performance.md. It ignores b.N.
func BenchmarkTargets(b *testing.B) {
	client := redistest.Start(b).Client()
	store, rivals := open(b, client), peers(b, client)
	var summary []string
	report := func(what string, ratio float64, target string) {
		summary = append(summary, fmt.Sprintf("| %s | %.2f | %s |", what, ratio, target))
	}
	ours := []contender{{"Take", take(limiter(b, store, bucket))}, {"metered", metered(limiter(b, store, three...))}}
	thrice := contender{"redis_rate, three limits", func(ctx context.Context, user string) error {
		allow := rivals[0].do
		return errors.Join(allow(ctx, "pace:"+user), allow(ctx, "daily:"+user), allow(ctx, "monthly"))
	}}
	for _, callers := range []int{1, 64, 256} {
		b.Run(fmt.Sprint("redis-", callers), func(b *testing.B) {
			r := race(b, client, "Redis", callers, slices.Concat(ours, rivals, []contender{thrice})...)
			report(fmt.Sprintf("Take over the fastest peer; callers: %d", callers), r["Take"].rate/fastest(r, rivals), map[bool]string{true: "2"}[callers > 1])
			if callers == 1 {
				report("Metered p50 over redis_rate's for three limits; callers: 1", r["metered"].p50/r[thrice.name].p50, "below 1")
				return
			}
			report(fmt.Sprintf("Metered over redis_rate for three limits; callers: %d", callers), r["metered"].rate/r[thrice.name].rate, "4")
			if callers == 256 {
				report("Metered over redis_rate for one limit; callers: 256", r["metered"].rate/r["redis_rate"].rate, "2")
				report("Metered Redis CPU over redis_rate's for one limit; callers: 256", r["metered"].redisCPU/r["redis_rate"].redisCPU, "below 0.5")
			}
		})
	}
	b.Run("hot", func(b *testing.B) {
		hot := budget.Limit{Name: "hot", Per: budget.Everyone, Max: budget.Requests(1e12), Window: budget.Bucket(24 * time.Hour), Sync: 100 * time.Millisecond}
		field := []contender{{"Take, from slices", take(limiter(b, store, hot))}}
		for _, c := range rivals {
			field = append(field, contender{c.name, func(ctx context.Context, _ string) error {
				// throttled gives up on a contended key, which counts as an answer here.
				if err := c.do(ctx, "hot"); c.name != "throttled" {
					return err
				}
				return nil
			}})
		}
		r := race(b, client, "One hot limit", 64, field...)
		report("One hot limit with slices over the fastest peer; callers: 64", r[field[0].name].rate/fastest(r, field[1:]), "20")
	})
	b.Run("memory", func(b *testing.B) {
		r := race(b, client, "Memory", 4, contender{"Take", take(limiter(b, budget.NewMemoryStore(), bucket))}, contender{"x/time/rate", timeRate()})
		report("Take in memory over x/time/rate", r["Take"].rate/r["x/time/rate"].rate, "1")
	})
	b.Run("meter", func(b *testing.B) {
		for _, size := range []string{"100 kB", "2,000 events"} {
			r := race(b, client, "Metering "+size, 1, metering(size)...)
			report("Metering "+size+" over encoding/json", r["llmcost"].rate/r["encoding/json"].rate, map[bool]string{true: "2", false: "5"}[size == "100 kB"])
		}
	})
	b.Run("sdk", func(b *testing.B) {
		r := race(b, client, "openai-go", 1, sdkCalls(b, client)...)
		report("What the transport adds to openai-go's p50, over a direct call's", r["Redis"].p50/r["direct"].p50-1, "below 0.625")
		report("What two bare PINGs add to it", r["two PINGs"].p50/r["direct"].p50-1, "")
	})
	require.NotEmpty(b, summary)
	fmt.Print("\n| Ratio | Measured | Target |\n|---|---|---|\n")
	for _, line := range summary {
		fmt.Println(line)
	}
}
