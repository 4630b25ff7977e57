package keeper

import (
	"hash/fnv"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

// Endpoint names the calls of a key that wait and are paused together: those
// under the same limits with a match, or, where the API throttles each path by
// itself, those to one path. It is empty for all the rest.
func Endpoint(api *config.API, key, method, path string) string {
	var name string
	for _, limits := range [][]gate.Limit{api.Quota(key).Limits, api.Shared} {
		for i := range limits {
			if match := limits[i].Match; match != "" && config.Covers(match, method, path) {
				name += match + "\n"
			}
		}
	}
	if name == "" && api.Replies.Pauses(reply.Endpoint) {
		name, _, _ = strings.Cut(strings.TrimPrefix(path, "/"), "?")
	}
	if name == "" {
		return ""
	}
	return Fingerprint(name)
}

// Fingerprint shortens text that only has to be told from other text.
func Fingerprint(text string) string {
	h := fnv.New32a()
	h.Write([]byte(text))
	return strconv.FormatUint(uint64(h.Sum32()), 36)
}

// Jitter turns text into a number from 0 to 1, so that waits are spread over
// jobs and yet a simulation replays exactly.
func Jitter(text string) float64 {
	h := fnv.New64a()
	h.Write([]byte(text))
	const golden = 0x9e3779b97f4a7c15 // spreads a change in the last byte to the top bits
	return float64(h.Sum64()*golden>>11) / (1 << 53)
}
