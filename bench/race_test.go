package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// raceTime is each contender's, after a first turn to warm up.
	raceTime = 2800 * time.Millisecond
	turn     = 400 * time.Millisecond
)

type contender struct {
	name string
	do   work
}

// A result is of one turn. Times are in microseconds.
type result struct{ rate, p50, redisCPU float64 }

func perSecond(r result) float64 { return r.rate }
func p50(r result) float64       { return r.p50 }
func redisCPU(r result) float64  { return r.redisCPU }

// run has callers repeat do for a time, and times some of the first one's calls.
func run(b *testing.B, client *redis.Client, callers int, d time.Duration, do work) result {
	names, contexts := population()
	var calls atomic.Int64
	var stop atomic.Bool
	var all sync.WaitGroup
	var took []float64
	cpu, began, first := cpuSeconds(b, client), time.Now(), rand.N(users)
	time.AfterFunc(d, func() { stop.Store(true) })
	for caller := range callers {
		all.Go(func() {
			n := 0
			for ; n == 0 || !stop.Load(); n++ {
				var start time.Time
				if caller == 0 && (n < 5000 || n%64 == 0) {
					start = time.Now()
				}
				user := (first + caller*users/callers + n) * 7919 % users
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

// A record is one contender's turns.
type record []result

func (r record) median(of func(result) float64) float64 {
	var values []float64
	for _, each := range r {
		values = append(values, of(each))
	}
	return median(values)
}

// over returns the median of the ratios of r's turns to other's in the same round.
func (r record) over(other record, of func(result) float64) float64 {
	var ratios []float64
	for i := range r {
		ratios = append(ratios, of(r[i])/of(other[i]))
	}
	return median(ratios)
}

// race gives each contender its turns in rotation, and prints their medians.
func race(b *testing.B, client *redis.Client, title string, callers int, each time.Duration, field ...contender) map[string]record {
	for _, c := range field {
		run(b, client, callers, turn, c.do)
	}
	records := map[string]record{}
	for range raceTime / each {
		for _, c := range field {
			records[c.name] = append(records[c.name], run(b, client, callers, each, c.do))
		}
	}
	fmt.Printf("\n%-44s %12s %10s %14s\n", fmt.Sprintf("%s; callers: %d", title, callers), "calls/s", "p50 µs", "Redis µs/call")
	for _, c := range field {
		r := records[c.name]
		fmt.Printf("  %-42s %12.0f %10.1f %14.2f\n", c.name, r.median(perSecond), r.median(p50), r.median(redisCPU))
	}
	return records
}

func fastest(records map[string]record, field []contender) (best record) {
	for _, c := range field {
		if r := records[c.name]; r.median(perSecond) > best.median(perSecond) {
			best = r
		}
	}
	return best
}
