// Package sim runs the production producer, consumer and pump in virtual time,
// on models of SQS, Lambda and DynamoDB and against a simulated API, and judges
// what came of it. Use it inside one testing/synctest bubble.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/dynamogate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/kv/dynamokv"
	"github.com/sluice/sluice/internal/notify"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/mapping"
	"github.com/sluice/sluice/internal/testkit/sqsmodel"
	"github.com/sluice/sluice/internal/upstream"
)

const (
	tableName = "sluice"
	queueURL  = "https://sqs.invalid/000000000000/"

	retention   = 14 * 24 * time.Hour
	pumpTimeout = 2 * time.Minute
	// producerTimeout is also how long its client waits.
	producerTimeout = 30 * time.Second
)

// A Setup describes a stack. Whatever is left out is as in the template.
type Setup struct {
	fault.Config
	// YAML is the text of sluice.yaml.
	YAML string

	Timeout                           time.Duration
	Consumers, BatchSize, MaxReceives int

	// Tamper may replace parts of each consumer's engine, and Handler the whole
	// of its handler.
	Tamper  func(*fault.Process, *engine.Options)
	Handler func(*Stack, *fault.Process, mapping.Handler) mapping.Handler
	// NoSchedule leaves the pump to run only when [Stack.Pump] is called.
	NoSchedule bool
}

// A Stack is one deployment and the API that it calls.
type Stack struct {
	World               *fault.World
	Table               *dynamomodel.Table
	Jobs, DLQ, Stranded *sqsmodel.Queue
	API                 *API
	Log                 *Log

	setup          Setup
	queues         *sqsmodel.Service
	consumer       *mapping.Mapping
	producer, pump *mapping.Function[work, struct{}]
	// records reads the table at no cost in time or money.
	records *jobstore.Store
	life    *fault.Process
	running sync.WaitGroup

	mu        sync.Mutex
	deploys   []deploy
	outages   []span
	submitted map[string]*submission
	accepted  []*submission
	// settled is how many of accepted, from the first, are known to have ended.
	settled int
	// lead is the furthest ahead that a slow store or handshake had a permit dated.
	lead time.Duration
}

type deploy struct {
	at     time.Time
	config *config.Config
}

type span struct{ from, until time.Time }

// work is one invocation of the producer or the pump. It is cold in a new environment.
type work func(ctx context.Context, e *engine.Engine, cold bool) error

// Start deploys a stack. Call [Stack.Stop] before the bubble ends.
func Start(setup Setup) (*Stack, error) {
	setup.Timeout = cmp.Or(setup.Timeout, time.Minute)
	setup.Errand = queue.MessageIn
	w := fault.NewWorld(setup.Config)
	s := &Stack{
		World: w, Log: new(Log), setup: setup, queues: sqsmodel.New(w), life: w.Steady("operator"),
		submitted: map[string]*submission{},
		Table: dynamomodel.New(w, dynamomodel.Config{
			Name: tableName, MaxTTLDelay: 48 * time.Hour,
			Index: dynamomodel.Index{Name: table.WakeIndex, PartitionKey: table.WakeShard, SortKey: table.WakeAt},
		}),
	}
	s.API, s.records = newAPI(s), jobstore.New(dynamokv.New(peephole{table: s.Table}, tableName), s.firstInstant())
	if err := errors.Join(s.Deploy(setup.YAML), s.createQueues()); err != nil {
		return nil, err
	}
	s.producer = mapping.NewFunction(w, mapping.FunctionConfig{Name: "producer", Timeout: producerTimeout}, s.worker)
	s.pump = mapping.NewFunction(w, mapping.FunctionConfig{Name: "pump", Timeout: pumpTimeout}, s.worker)
	var err error
	s.consumer, err = mapping.Start(w, s.Jobs, mapping.Config{
		Function:  mapping.FunctionConfig{Name: "consumer", Timeout: setup.Timeout},
		BatchSize: setup.BatchSize, MaximumConcurrency: cmp.Or(setup.Consumers, 50), ReportBatchItemFailures: true,
	}, s.consumerIn)
	if err == nil && !setup.NoSchedule {
		s.running.Go(s.schedule)
	}
	return s, err
}

// firstInstant is a clock that stands still, by which no record is ever forgotten.
func (s *Stack) firstInstant() func() time.Time {
	began := time.Now()
	return func() time.Time { return began }
}

func (s *Stack) createQueues() error {
	var errs [3]error
	s.DLQ, errs[0] = s.queues.CreateQueue(sqsmodel.QueueConfig{URL: queueURL + "dlq", Retention: retention})
	s.Stranded, errs[1] = s.queues.CreateQueue(sqsmodel.QueueConfig{URL: queueURL + "stranded", Retention: retention})
	s.Jobs, errs[2] = s.queues.CreateQueue(sqsmodel.QueueConfig{
		URL: queueURL + "jobs", Retention: retention, Visibility: 6 * s.setup.Timeout,
		DeadLetters: s.Stranded, MaxReceiveCount: cmp.Or(s.setup.MaxReceives, 1000),
	})
	return errors.Join(errs[:]...)
}

// Stop ends every process, and waits for what they had under way.
func (s *Stack) Stop() {
	s.life.Kill()
	s.consumer.Stop()
	s.producer.Stop()
	s.pump.Stop()
	s.running.Wait()
	time.Sleep(time.Hour) // a killed process's goroutines run on until their timers fire
}

// Deploy changes the configuration. Invocations under way finish on the old one.
func (s *Stack) Deploy(yaml string) error {
	c, err := config.Parse("sluice.yaml", []byte(yaml))
	if err == nil {
		err = engine.CheckLimits(c, dynamogate.New(nil, tableName))
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deploys = append(s.deploys, deploy{time.Now(), c})
	return nil
}

// Config returns the configuration that was deployed last.
func (s *Stack) Config() *config.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deploys[len(s.deploys)-1].config
}

// TableOutage makes the table unreachable, from now.
func (s *Stack) TableOutage(length time.Duration) {
	s.World.Outage(fault.DynamoDB, time.Now(), length)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outages = append(s.outages, span{time.Now(), time.Now().Add(length)})
}

// After runs do in the background after a while, unless the stack has stopped.
func (s *Stack) After(d time.Duration, do func()) {
	s.running.Go(func() {
		if s.life.Sleep(context.Background(), d) == nil {
			do()
		}
	})
}

// Pump invokes the pump once.
func (s *Stack) Pump() error {
	_, err := s.pump.Invoke(func(ctx context.Context, e *engine.Engine, cold bool) error { return e.Pump.Run(ctx, cold) })
	return err
}

func (s *Stack) schedule() {
	wait := s.World.Dice("schedule").Between("phase", 0, time.Minute)
	for ; s.life.Sleep(context.Background(), wait) == nil; wait = time.Minute {
		s.running.Go(func() { _ = s.Pump() }) // the next run makes up for one that fails
	}
}

func (s *Stack) worker(p *fault.Process) func(context.Context, work) (struct{}, error) {
	current := s.environment(p, nil)
	return func(ctx context.Context, do work) (struct{}, error) {
		e, cold := current()
		ctx, beforeFreeze := e.begin(ctx)
		defer beforeFreeze()
		return struct{}{}, do(ctx, e.Engine, cold)
	}
}

func (s *Stack) consumerIn(p *fault.Process) mapping.Handler {
	current := s.environment(p, s.setup.Tamper)
	handler := sqsqueue.Handler(func(ctx context.Context, messages []queue.Message) []string {
		e, _ := current()
		ctx, beforeFreeze := e.begin(ctx)
		defer beforeFreeze()
		return e.Consumer.Consume(ctx, messages)
	})
	if s.setup.Handler != nil {
		return s.setup.Handler(s, p, handler)
	}
	return handler
}

// A function is the engine in one of Lambda's environments.
type function struct {
	*engine.Engine
	options engine.Options
}

// begin starts an invocation as the handlers of package stack do.
func (f *function) begin(ctx context.Context) (_ context.Context, beforeFreeze func()) {
	ctx, finish := f.options.Upstream.BeginInvocation(ctx)
	return ctx, func() {
		if err := finish(); err != nil {
			f.options.Log.Error("the invocation ends with a token at risk", "error", err)
		}
	}
}

// environment returns a way to p's engine, which each deploy starts afresh.
func (s *Stack) environment(p *fault.Process, tamper func(*fault.Process, *engine.Options)) func() (e *function, cold bool) {
	var e *function
	return func() (*function, bool) {
		c := s.Config()
		if e != nil && e.Config == c {
			return e, false
		}
		o := s.options(p, c)
		if tamper != nil {
			tamper(p, &o)
		}
		started, err := engine.New(o)
		if err != nil {
			panic(err) // as a function's main would exit; the judge reports it
		}
		e = &function{Engine: started, options: o}
		return e, true
	}
}

func (s *Stack) options(p *fault.Process, c *config.Config) engine.Options {
	client := s.Table.Client(p)
	records := jobstore.New(dynamokv.New(client, tableName), p.Now)
	secrets := secret.NewResolver(map[string]secret.Source{secret.SSM: s.API.secret}, p.Now)
	ids := new(atomic.Int64)
	dice := s.World.Dice(p.Name()).WithInt(time.Now().UnixNano())
	return engine.Options{
		Config: c, Store: records, Gates: dynamogate.New(client, tableName),
		Queue:     &sqsqueue.Queue{Client: s.queues.Client(p), URL: s.Jobs.Config().URL, Fair: true},
		DLQ:       &sqsqueue.Queue{Client: s.queues.Client(p), URL: s.DLQ.Config().URL},
		Stranded:  &sqsqueue.Queue{Client: s.queues.Client(p), URL: s.Stranded.Config().URL},
		Upstream:  upstream.New(upstream.Options{Secrets: secrets, Values: records, Now: p.Now, Connect: s.API.connector(p)}),
		Announcer: notify.New(c.Targets, notify.Options{Secrets: secrets, Now: p.Now, Transport: connection{s.API, p}}),
		Host:      engine.InLambda, LimitsVersion: gate.At(p.Now()), FunctionTimeout: s.setup.Timeout,
		Events: engine.Events{Called: s.noteLead, Finished: s.noteEnding},
		Log:    slog.New(slog.NewJSONHandler(s.Log, nil)),
		NewID:  func() string { return fmt.Sprintf("%016x", uint64(dice.WithInt(ids.Add(1)))) },
	}
}

func (s *Stack) noteLead(c engine.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lead = max(s.lead, c.Permit.Lead)
}

// A peephole is a client that can only read single items.
type peephole struct {
	dynamokv.Client
	table *dynamomodel.Table
}

func (p peephole) GetItem(_ context.Context, in *dynamodb.GetItemInput, _ ...func(*dynamodb.Options)) (*dynamodb.GetItemOutput, error) {
	return &dynamodb.GetItemOutput{Item: p.table.Item(table.Text(in.Key[table.PartitionKey]), table.Text(in.Key[table.SortKey]))}, nil
}
