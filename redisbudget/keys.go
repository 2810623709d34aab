package redisbudget

import "strings"

// The stored format, which docs/redis.md describes. Every account is one field
// of one of 16 hashes, and no key has a TTL for an eviction policy to go by.
const (
	formatVersion = "v1"
	shards        = 16
	// tags hash to the middle of each sixteenth of Cluster's slots, so shards
	// spread evenly over the masters.
	tags = "u0 qp dj wz d2 pv uh iy ly h9 uv q6 9s qn dt ha"
)

func shardKeys(prefix string) []string {
	keys := strings.Fields(tags)
	for i, tag := range keys {
		keys[i] = prefix + ":" + formatVersion + ":{" + tag + "}"
	}
	return keys
}

// shardOf places all of a subject's accounts together. Shared accounts are in the
// first shard.
func shardOf(subject string) int { return int(hashOf(subject) % shards) }

// hashOf is FNV-1a, folded.
func hashOf(subject string) uint32 {
	if subject == "" {
		return 0
	}
	h := uint32(2166136261)
	for i := range len(subject) {
		h = (h ^ uint32(subject[i])) * 16777619
	}
	return h ^ h>>16
}
