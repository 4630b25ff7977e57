package permit

import (
	"hash/fnv"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// Endpoint names the calls of a key that wait and are paused together: those
// under the same limits with a match. It is empty for all the rest.
func Endpoint(api *config.API, key, method, path string) string {
	var name string
	for _, limits := range [][]gate.Limit{api.Quota(key).Limits, api.Shared} {
		for i := range limits {
			match := limits[i].Match
			if match != "" && config.Covers(match, method, path) {
				name += match + "\n"
			}
		}
	}
	if name == "" {
		return ""
	}
	return Fingerprint(name)
}

// pauseName names the calls that a throttle on a's endpoint stops. Where no limit
// says which those are, they are the calls to the same path. Paths do not get
// lines of their own, since there may be one for each job.
func (a *Request) pauseName() string {
	if a.Endpoint != "" {
		return a.Endpoint
	}
	path, _, _ := strings.Cut(strings.TrimPrefix(a.Path, "/"), "?")
	return Fingerprint("/" + path)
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
