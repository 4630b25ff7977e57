package permit

import (
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// Endpoint names the calls of a key that wait and are paused together, because the same
// limits with a match cover them. It is empty for a call that no such limit covers.
func Endpoint(api *config.API, key, method, path string) string {
	var matches string
	for _, limits := range [][]gate.Limit{api.Quota(key).Limits, api.Shared} {
		for i := range limits {
			match := limits[i].Match
			if match != "" && config.Covers(match, method, path) {
				matches += match + "\n"
			}
		}
	}
	if matches == "" {
		return ""
	}
	return Fingerprint(matches)
}

// pauseName names the calls that are paused if this call's endpoint is throttled. Where
// no limit says which those are, they are the calls to the same path. Paths do not get
// lines of their own, since each job may have a different one.
func (r *Request) pauseName() string {
	if r.Endpoint != "" {
		return r.Endpoint
	}
	path, _, _ := strings.Cut(strings.TrimPrefix(r.Path, "/"), "?")
	return Fingerprint("/" + path)
}
