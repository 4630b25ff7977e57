package admin

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/schedule"
)

// maxStatusReads bounds the calls of [Direct.Status] that run at once, since each
// holds all of an API's keys in memory.
const maxStatusReads = 4

// Options are all optional.
type Options struct {
	// Active finds the keys that may have been used lately. It is for an engine that
	// makes no calls itself, and so cannot know. partial says that there may be more.
	Active func(context.Context) (keys []schedule.Tenant, partial bool, err error)
	// Caveat, if set, is added to the Notes of every status.
	Caveat string
}

// bounds limit the reading that one request may cause.
type bounds struct {
	// countedKeys is how many keys of one API a status looks at, at four to six reads each.
	countedKeys int
	// hiddenMessages is how many dead letters one walk may keep hidden.
	hiddenMessages int
	// receiveWait is the long poll after which the DLQ is taken to hold no more.
	receiveWait time.Duration
}

var (
	// SQS stops delivering once about 120,000 messages are hidden.
	awsBounds   = bounds{countedKeys: 500, hiddenMessages: 100_000, receiveWait: 2 * time.Second}
	localBounds = bounds{countedKeys: 20_000, hiddenMessages: math.MaxInt}
)

// Direct is an [Operator] on an engine's own stores.
type Direct struct {
	engine          *engine.Engine
	config          *config.Config
	options         Options
	bounds          bounds
	history         *history
	keyEstimates    *estimateCache[engine.Finish]
	sharedEstimates *estimateCache[[]schedule.SharedFinish]
	// dlqLock is full while the DLQ is read, since two readers would each see a part.
	dlqLock chan struct{}
	// statusReads has a place for each status that is being worked out.
	statusReads chan struct{}
}

// New returns an operator on e. It never acquires a permit, so it spends no quota.
func New(e *engine.Engine, o Options) *Direct {
	d := &Direct{
		engine:          e,
		config:          e.Config,
		options:         o,
		bounds:          awsBounds,
		history:         newHistory(),
		keyEstimates:    newEstimateCache[engine.Finish](),
		sharedEstimates: newEstimateCache[[]schedule.SharedFinish](),
		dlqLock:         make(chan struct{}, 1),
		statusReads:     make(chan struct{}, maxStatusReads),
	}
	if e.Host.LocalStores {
		d.bounds = localBounds
	}
	return d
}

func now() gate.Instant { return gate.At(time.Now()) }

// findAPI returns the API that s names, or the only one that there is.
func findAPI(c *config.Config, s Scope) (*config.API, error) {
	api, err := c.Find(s.API)
	if err != nil {
		return nil, refuse(ErrInvalid, "%v", err)
	}
	return api, nil
}

// apisIn returns the APIs that s covers, in the order of their names.
func (d *Direct) apisIn(s Scope) ([]*config.API, error) {
	if s.API != "" {
		api, err := findAPI(d.config, s)
		return []*config.API{api}, err
	}
	var apis []*config.API
	for _, name := range slices.Sorted(maps.Keys(d.config.APIs)) {
		apis = append(apis, d.config.APIs[name])
	}
	return apis, nil
}
