package redisbudget

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"strings"

	"github.com/costcap/costcap/internal/ledger"
)

// viewCost is the bytes that a view takes besides its two strings.
const viewCost = 160

// A view is an account as a lane last saw it stored.
type view struct {
	rule            *ledger.Rule // nil if there is no view
	subject, record string
	seenAt          int64
	owed            bool // Redis lost it, and it has yet to be handed in
}

// A generation has views by a seeded 64-bit hash of their keys, since comparing the keys
// costs cache misses. A collision would matter only to a restore.
type generation map[uint64]view

// views remembers accounts, to put them back if Redis loses them: the shared ones
// always, and the others in two generations, so that the recent ones stay within
// a bound. It is not safe for concurrent use.
type views struct {
	seed                  maphash.Seed
	shared, recent, older generation
	size, half            int          // the bytes in recent, and the most
	owed                  []ledger.Key // some may have been handed in already
	resetHeard            int64
}

func newViews(bytes int) *views {
	return &views{seed: maphash.MakeSeed(), shared: generation{}, recent: generation{}, half: bytes / 2}
}

// home returns where key's next view goes.
func (vs *views) home(key ledger.Key) (generation, uint64) {
	id := binary.LittleEndian.Uint64(key.Rule[:])
	if key.Subject == "" {
		return vs.shared, id
	}
	return vs.recent, id ^ maphash.String(vs.seed, key.Subject)
}

// find returns where key's last view is, if it has one.
func (vs *views) find(key ledger.Key) (generation, uint64) {
	in, at := vs.home(key)
	if in[at].rule == nil {
		return vs.older, at
	}
	return in, at
}

func (vs *views) get(key ledger.Key) view {
	in, at := vs.find(key)
	return in[at]
}

func (vs *views) put(d *ledger.Draw, record string, now int64) {
	if d.Rule.Kind == ledger.InFlight || d.Rule.Kind == ledger.Pause { // they are soon over anyway
		return
	}
	in, at := vs.home(d.Key())
	old := in[at]
	if old.rule == nil {
		old.subject = strings.Clone(d.Subject)
		delete(vs.older, at)
		vs.size += viewCost + len(d.Subject)
	}
	in[at] = view{rule: d.Rule, subject: old.subject, record: record, seenAt: now}
	if vs.size += len(record) - len(old.record); vs.size > vs.half {
		vs.older, vs.recent, vs.size = vs.recent, generation{}, 0
	}
}

// lose marks what was seen after the last batch that Redis still has, shared
// accounts last, since they are taken from the end. It returns how many are owed.
func (vs *views) lose(survived int64) int {
	vs.owed = nil
	for _, in := range []generation{vs.older, vs.recent, vs.shared} {
		for at, v := range in {
			if v.owed = v.owed || v.seenAt >= survived; v.owed {
				in[at], vs.owed = v, append(vs.owed, ledger.Key{Rule: v.rule.ID, Subject: v.subject})
			}
		}
	}
	return len(vs.owed)
}

// nextOwed returns draws on up to n accounts that are still owed.
func (vs *views) nextOwed(n int) (draws []ledger.Draw) {
	for i := len(vs.owed) - 1; i >= 0 && len(draws) < n; i-- {
		if v := vs.get(vs.owed[i]); v.owed {
			draws = append(draws, ledger.Draw{Rule: v.rule, Subject: v.subject})
		} else if len(draws) == 0 {
			vs.owed = vs.owed[:i]
		}
	}
	return draws
}

// A reset is an operator's, as annex.lua logs it.
type reset struct {
	at  int64
	key ledger.Key
}

// mostResets is the length of that log.
const mostResets = 64

// forget makes views from before a reset into views of the reset.
func (vs *views) forget(resets []reset) {
	if len(resets) == mostResets && resets[0].at > vs.resetHeard { // some may have been missed
		for _, in := range []generation{vs.older, vs.recent, vs.shared} {
			maps.DeleteFunc(in, func(_ uint64, v view) bool { return v.seenAt <= resets[0].at })
		}
	}
	for _, r := range resets {
		in, at := vs.find(r.key)
		if v, ok := in[at]; ok && r.at > vs.resetHeard {
			v.record, _ = splitAnnex(v.record) // its terms stay
			v.seenAt = r.at
			in[at] = v
		}
		vs.resetHeard = max(vs.resetHeard, r.at)
	}
}
