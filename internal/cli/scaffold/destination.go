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

// These are EventBridge's bounds.
const (
	callTimeout = 5 * time.Second
	// maxRate is a destination's default quota of calls a second.
	maxRate = 300
	// maxRetries is for one event.
	maxRetries = 185
)

// DestinationTemplate returns a CloudFormation template that calls an API through an EventBridge
// API destination, and a sentence for each setting that the template does not enforce.
func DestinationTemplate(api *config.API) (text []byte, unenforced []string, err error) {
	if api.URL.Scheme != "https" {
		return nil, nil, fmt.Errorf("apis.%s.url: an API destination calls only https URLs", api.Name)
	}
	t := &template{api: api}
	connection, err := t.connection()
	if err != nil {
		return nil, nil, fmt.Errorf("apis.%s.%w", api.Name, err)
	}
	rate := chooseRate(api)
	unenforced = listUnenforced(api, rate)
	text, err = yaml.MarshalWithOptions(t.document(connection, rate), yaml.IndentSequence(true))
	return append(preamble(unenforced), text...), unenforced, err
}

// preamble is the comment at the top of the template.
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

// chooseRate returns the highest whole rate a second that keeps every limit on all
// calls. It is never below 1, even if that breaks a limit.
func chooseRate(api *config.API) int64 {
	rate := int64(maxRate)
	for _, limit := range slices.Concat(api.PerKey.Limits, api.Shared) {
		if limit.Counts == "" && limit.Match == "" {
			rate = min(rate, max(1, perSecond(limit)))
		}
	}
	return rate
}

// listUnenforced has a sentence for each setting that a destination with that rate does not keep.
func listUnenforced(api *config.API, rate int64) []string {
	var sentences []string
	add := func(format string, args ...any) {
		sentences = append(sentences, fmt.Sprintf(format, args...))
	}
	for _, limit := range slices.Concat(api.PerKey.Limits, api.Shared) {
		switch {
		case limit.Counts != "":
			add("%s: a destination counts only calls", &limit)
		case perSecond(limit) >= rate:
			// The rate keeps this limit.
		case limit.Match != "":
			add("%s: a destination has one rate for all paths", &limit)
		default:
			add("%s: the lowest rate is 1 a second, which allows %.0f", &limit, math.Ceil(limit.Period.Seconds()))
		}
	}
	if api.PerKey.Concurrency > 0 {
		add("concurrency %d: a destination does not bound the calls at once", api.PerKey.Concurrency)
	}
	for _, key := range slices.Sorted(maps.Keys(api.Keys)) {
		add("the limits of key %q: a destination has one rate for all keys", key)
	}
	if api.Timeout > callTimeout {
		add("timeout %s: EventBridge gives up on a call after %s, and makes it again", api.Timeout, callTimeout)
	}
	if api.DeadOnUnknown {
		add("on_unknown dead: EventBridge repeats a call whose outcome is unknown")
	}
	return sentences
}

// perSecond is the most calls that each second may have without breaking l.
func perSecond(l gate.Limit) int64 {
	return min(l.Capacity(), l.Amount/int64(math.Ceil(l.Period.Seconds())))
}
