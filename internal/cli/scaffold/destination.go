package scaffold

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

const (
	// EventBridge's bounds: a call's time, a destination's default quota of calls
	// a second, and the retries of one event.
	callTimeout = 5 * time.Second
	maxRate     = 300
	maxRetries  = 185
)

// Template returns the template for an API, and a sentence for each thing in its
// configuration that the template does not enforce.
func Template(api *config.API) (text []byte, unenforced []string, err error) {
	if api.URL.Scheme != "https" {
		return nil, nil, fmt.Errorf("apis.%s.url: an API destination calls only https URLs", api.Name)
	}
	t := &template{api: api}
	connection, err := t.connection()
	if err != nil {
		return nil, nil, fmt.Errorf("apis.%s.%w", api.Name, err)
	}
	rate, unenforced := review(api)
	text, err = yaml.MarshalWithOptions(t.document(connection, rate), yaml.IndentSequence(true))
	return append(preamble(unenforced), text...), unenforced, err
}

func preamble(unenforced []string) []byte {
	text := `# Each event on the bus with the detail-type in DetailType becomes one call.
# Its detail is {"path": "invoices/42", "body": {...}}, with no slash before the path.
`
	if len(unenforced) > 0 {
		text += "#\n# Not enforced:\n"
	}
	for _, line := range unenforced {
		text += "# - " + strings.Join(strings.Fields(line), " ") + "\n"
	}
	return []byte(text)
}

// review picks the highest whole rate a second that keeps every limit which some
// such rate can keep, and lists what is left.
func review(api *config.API) (rate int64, unenforced []string) {
	note := func(format string, args ...any) { unenforced = append(unenforced, fmt.Sprintf(format, args...)) }
	limits := slices.Concat(api.PerKey.Limits, api.Shared)
	rate = maxRate
	for _, l := range limits {
		if l.Counts == "" && l.Match == "" {
			rate = min(rate, max(1, perSecond(l)))
		}
	}
	for _, l := range limits {
		switch {
		case l.Counts != "":
			note("%s: a destination counts only calls", &l)
		case perSecond(l) >= rate:
		case l.Match != "":
			note("%s: a destination has one rate for all paths", &l)
		default:
			note("%s: the lowest rate is 1 a second, which allows %.0f", &l, math.Ceil(l.Period.Seconds()))
		}
	}
	n := api.PerKey.Concurrency
	if n > 0 {
		note("concurrency %d: a destination does not bound the calls at once", n)
	}
	for _, key := range slices.Sorted(maps.Keys(api.Keys)) {
		note("the limits of key %q: a destination has one rate for all keys", key)
	}
	if api.Timeout > callTimeout {
		note("timeout %s: EventBridge gives up on a call after %s, and makes it again", api.Timeout, callTimeout)
	}
	if api.DeadOnUnknown {
		note("on_unknown dead: EventBridge repeats a call whose outcome is unknown")
	}
	return rate, unenforced
}

// perSecond is the most calls that each second may have without breaking l.
func perSecond(l gate.Limit) int64 {
	return min(l.Capacity(), l.Amount/int64(math.Ceil(l.Period.Seconds())))
}
