package bench

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/costcap/costcap/budget"
)

// timeCommand times the commands that read the whole ledger, and a call made each
// millisecond meanwhile.
func timeCommand(b *testing.B, client *redis.Client, do work) {
	program := filepath.Join(b.TempDir(), "costcap")
	out, err := exec.CommandContext(b.Context(), "go", "build", "-o", program, "../cmd/costcap").CombinedOutput()
	require.NoError(b, err, "%s", out)
	var calls []time.Duration
	for _, name := range []string{"top", "export"} {
		began, done := time.Now(), make(chan error, 1)
		go func() {
			done <- exec.CommandContext(b.Context(), program, name, "-redis", "redis://"+client.Options().Addr).Run()
		}()
		for ; len(done) == 0; time.Sleep(time.Millisecond) {
			start := time.Now()
			require.NoError(b, do(budget.WithUser(b.Context(), "alice"), ""))
			calls = append(calls, time.Since(start))
		}
		require.NoError(b, <-done)
		b.ReportMetric(time.Since(began).Seconds(), "s-"+name)
	}
	slices.Sort(calls)
	b.ReportMetric(calls[len(calls)/2].Seconds()*1e3, "ms-p50-meanwhile")
	b.ReportMetric(calls[len(calls)*99/100].Seconds()*1e3, "ms-p99-meanwhile")
}
