package permit

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
)

// An editor deploys one configuration after another to a fleet.
type editor struct {
	*fleet
	deploys gate.Instant
	limits  string
	current *Manager
	// plain is a call under the limits, with no key, path or costs.
	plain *Request
	// log has what the current worker has logged.
	log *strings.Builder
}

func newEditor(t *testing.T) *editor {
	e := &editor{fleet: newFleet(t)}
	e.store = newMemory()
	return e
}

func (e *editor) deploy(limits string) { e.deployFields("limits: [" + limits + "]") }

func (e *editor) deployFields(fields string) {
	e.deploys++
	e.limits = fields
	e.plain = e.request("", e.limits)
	e.current = e.worker(fmt.Sprint("deploy", e.deploys), e.deploys)
	e.log = new(strings.Builder)
	e.current.Log = slog.New(slog.NewTextHandler(e.log, nil))
}

// describe reads a call such as "a POST /x/1": a key, a method and a path.
func (e *editor) describe(call string) *Request {
	words := strings.Fields(call)
	req := new(*e.plain)
	req.Key = words[0]
	req.Own.Limits = req.API.Quota(req.Key).Limits
	req.Method = words[1]
	req.Path = words[2]
	req.Costs = map[string]int64{"tokens": 1, "units": 1}
	return req
}

// call makes a call up to n times, and returns how often it was allowed.
func (e *editor) call(call string, n int) int {
	e.Helper()
	req := e.describe(call)
	for made := range n {
		_, refusal, err := e.current.Acquire(e.Context(), req)
		if err != nil {
			e.Fatal(err)
		}
		if refusal != nil {
			return made
		}
	}
	return n
}

// joinAsFollower is deploy for a process that may not replace the stored limits.
func (e *editor) joinAsFollower(limits string) {
	e.deploy(limits)
	e.current.LimitsVersion = 0
}

func (e *editor) expect(call string, want int) {
	e.Helper()
	if got := e.call(call, 100); got != want {
		e.Errorf("%s under %s: %d calls, want %d", call, e.limits, got, want)
	}
}

func (e *editor) expectLogged(words string) {
	e.Helper()
	if !strings.Contains(e.log.String(), words) {
		e.Errorf("under %s the log lacks %q: %s", e.limits, words, e.log)
	}
}

var stores = map[string]func() gate.Store{
	"memory":    func() gate.Store { return newMemory() },
	"DynamoDB":  newTable,
	"two tiers": func() gate.Store { return tiergate.New(newMemory(), newTable()) },
}

func newTable() gate.Store {
	world := fault.NewWorld(fault.Config{Latency: time.Microsecond})
	index := dynamomodel.Index{Name: table.WakeIndex, PartitionKey: table.WakeShard, SortKey: table.WakeAt}
	model := dynamomodel.New(world, dynamomodel.Config{Name: "sluice", Index: index, Lag: time.Nanosecond})
	return dynamogate.New(model.Client(world.StartReliable("worker")), "sluice")
}

// memory lists its gates. As in Valkey, one that has expired is soon gone.
type memory struct {
	*memgate.Store
	names sync.Map
}

func newMemory() *memory { return &memory{Store: memgate.New()} }

func (m *memory) Acquire(ctx context.Context, name string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	m.names.Store(name, true)
	return m.Store.Acquire(ctx, name, r, now)
}

func (m *memory) Names(_ context.Context, prefix string) (names []string, _ error) {
	for name := range m.names.Range {
		if strings.HasPrefix(name.(string), prefix) {
			names = append(names, name.(string))
		}
	}
	return names, nil
}
