package redisgate

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"
)

const (
	// maxInFlight is how many commands may be under way before further calls wait
	// for one of them to end, and then share a command.
	maxInFlight = 8
	// maxBatch is the most calls in one command. That many keep the server busy for a
	// fraction of a millisecond. A full batch is sent without waiting, so that a
	// distant server does not cap the throughput.
	maxBatch = 32
)

var (
	//go:embed gate.lua
	gateSource string
	//go:embed struct.lua
	structSource string

	script = valkey.NewLuaScript(gateSource)
	// portableScript brings its own struct library.
	portableScript = valkey.NewLuaScript(structSource + gateSource)

	errShape = errors.New("the script's reply has an unknown shape")
)

// A runner runs the script. Starting it and reading the clock cost the server as
// much as a decision does, so under load one run serves several calls. A cluster
// allows that only for keys of one slot, so there each call goes alone.
type runner struct {
	connector *connector
	portable  atomic.Bool

	mu       sync.Mutex
	inFlight int
	waiting  []*call
}

// A call is one caller's part in a run.
type call struct {
	ctx  context.Context
	key  string
	args [3]string

	done  chan struct{}
	reply valkey.ValkeyMessage
	err   error
}

func (r *runner) run(ctx context.Context, key string, args [3]string) (valkey.ValkeyMessage, error) {
	client, err := r.connector.client(ctx)
	if err != nil {
		return valkey.ValkeyMessage{}, err
	}
	if (*client).Mode() != valkey.ClientModeCluster {
		c := r.enqueue(ctx, key, args)
		if c != nil {
			select {
			case <-c.done:
				return c.reply, c.err
			case <-ctx.Done():
				return valkey.ValkeyMessage{}, r.connector.describe(ctx.Err())
			}
		}
		defer r.commandDone()
	}
	return r.eval(ctx, client, []string{key}, args[:argCount(args)])
}

// argCount leaves out the last arguments if they are empty, since each argument costs
// the server an allocation.
func argCount(args [3]string) int {
	n := len(args)
	for args[n-1] == "" {
		n--
	}
	return n
}

// enqueue puts a call in the next batch. If few commands are in flight it returns nil
// instead, and the caller must send its own command and then call commandDone.
func (r *runner) enqueue(ctx context.Context, key string, args [3]string) *call {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inFlight < maxInFlight {
		r.inFlight++
		return nil
	}
	c := &call{ctx: ctx, key: key, args: args, done: make(chan struct{})}
	r.waiting = append(r.waiting, c)
	if len(r.waiting) == maxBatch {
		r.startBatch()
	}
	return c
}

// commandDone records that a command has ended, and sends the calls that waited for that.
func (r *runner) commandDone() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inFlight--
	if r.inFlight < maxInFlight && len(r.waiting) > 0 {
		r.startBatch()
	}
}

// startBatch sends the waiting calls in the background. The caller holds the mutex.
func (r *runner) startBatch() {
	batch := r.waiting
	r.waiting = make([]*call, 0, maxBatch)
	r.inFlight++
	go func() {
		defer r.commandDone()
		wanted := slices.DeleteFunc(batch, func(c *call) bool { return c.ctx.Err() != nil })
		r.send(wanted)
	}()
}

// send answers every call in batch. No one caller may cancel it; the client's
// own timeout bounds it.
func (r *runner) send(batch []*call) {
	if len(batch) == 0 {
		return
	}
	ctx := context.Background()
	client, err := r.connector.client(ctx)
	var replies []valkey.ValkeyMessage
	if err == nil {
		replies, err = r.evalBatch(ctx, client, batch)
	}
	for i, c := range batch {
		c.err = err
		if err == nil {
			c.reply = replies[i]
			if c.reply.Error() != nil {
				c.err = r.connector.failed(client, c.reply.Error())
			}
		}
		close(c.done)
	}
}

func (r *runner) evalBatch(ctx context.Context, client *valkey.Client, batch []*call) ([]valkey.ValkeyMessage, error) {
	argsPerKey := 0
	for _, c := range batch {
		argsPerKey = max(argsPerKey, argCount(c.args))
	}
	keys := make([]string, 0, len(batch))
	args := make([]string, 0, argsPerKey*len(batch))
	for _, c := range batch {
		keys = append(keys, c.key)
		args = append(args, c.args[:argsPerKey]...)
	}

	reply, err := r.eval(ctx, client, keys, args)
	if err != nil || len(batch) == 1 {
		return []valkey.ValkeyMessage{reply}, err
	}
	replies, err := reply.ToArray()
	if err != nil || len(replies) != len(batch) {
		return nil, r.connector.describe(errShape)
	}
	return replies, nil
}

// eval sends EVALSHA, and the script itself if the server does not have it.
func (r *runner) eval(
	ctx context.Context, client *valkey.Client, keys, args []string,
) (reply valkey.ValkeyMessage, err error) {
	portable := r.portable.Load()
	if !portable {
		reply, err = script.Exec(ctx, *client, keys, args).ToMessage()
		portable = err != nil && strings.Contains(err.Error(), "global variable 'struct'")
		if portable {
			r.portable.Store(true) // running it again is safe, since it stopped before it read anything
		}
	}
	if portable {
		reply, err = portableScript.Exec(ctx, *client, keys, args).ToMessage()
	}
	if err != nil {
		return reply, r.connector.failed(client, err)
	}
	return reply, nil
}
