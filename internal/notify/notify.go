// Package notify announces finished jobs to webhooks, queues, event buses and
// Step Functions tasks.
package notify

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// Timeout bounds [Announcer.Announce], so that a silent target holds no worker long.
const Timeout = 15 * time.Second

// ErrUnknownTarget matches a name that the configuration does not have.
var ErrUnknownTarget = errors.New("the configuration has no such target")

var errNoAWS = errors.New("this program cannot reach AWS")

// AWS delivers to the targets that are AWS services.
type AWS interface {
	SendMessage(ctx context.Context, queueURL string, m Message) error
	PutEvent(ctx context.Context, bus string, m Message) error
	AnswerTask(ctx context.Context, token string, m Message) error
}

// Options are what an Announcer works with.
type Options struct {
	// Secrets defaults to a resolver of the environment alone.
	Secrets *secret.Resolver
	// AWS may be nil, and then only webhooks work.
	AWS AWS
	Now func() time.Time
	// Transport carries webhooks. Nil means [http.DefaultTransport].
	Transport http.RoundTripper
}

// An Announcer tells targets of finished jobs. It is safe for concurrent use.
type Announcer struct {
	targets map[string]config.Target
	opts    Options
}

// New returns an Announcer for the configured targets.
func New(targets map[string]config.Target, o Options) *Announcer {
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Secrets == nil {
		o.Secrets = secret.NewResolver(nil, o.Now)
	}
	if o.Transport == nil {
		o.Transport = http.DefaultTransport
	}
	return &Announcer{targets: targets, opts: o}
}

// Announce sends result to each of the named targets, and answers taskToken
// unless that is empty. It tries them all at once, and its error names each
// that failed. id must be the same each time that one finishing of one job is
// announced: receivers tell repeats by it. link, if set, is where a result that
// is too large for a target can be read.
func (a *Announcer) Announce(ctx context.Context, targets []string, taskToken string, result job.Result, id, link string) error {
	if len(targets) == 0 && taskToken == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	m := Message{ID: PlainID(id), Result: result, Link: link}
	targets = slices.Compact(slices.Sorted(slices.Values(targets)))

	errs := make([]error, len(targets)+1)
	var all sync.WaitGroup
	for i, name := range targets {
		all.Go(func() {
			if err := a.deliver(ctx, name, m); err != nil {
				errs[i] = fmt.Errorf("target %s: %w", name, err)
			}
		})
	}
	if err := a.answer(ctx, taskToken, m); err != nil {
		errs[len(targets)] = fmt.Errorf("task token: %w", err)
	}
	all.Wait()
	return errors.Join(errs...)
}

func (a *Announcer) answer(ctx context.Context, token string, m Message) error {
	switch {
	case token == "":
		return nil
	case a.opts.AWS == nil:
		return errNoAWS
	}
	var secrets secret.Scrubber
	secrets.Add(token)
	return secrets.Error(a.opts.AWS.AnswerTask(ctx, token, m))
}

func (a *Announcer) deliver(ctx context.Context, name string, m Message) error {
	t, ok := a.targets[name]
	if !ok {
		return ErrUnknownTarget
	}
	var secrets secret.Scrubber
	texts := []string{t.SQS, t.EventBridge, t.Webhook, t.Secret}
	for _, field := range []*string{&t.SQS, &t.EventBridge, &t.Webhook, &t.Secret} {
		var err error
		*field, err = a.opts.Secrets.Resolve(ctx, *field, m.Result.Key, &secrets)
		if err != nil {
			return err
		}
	}
	err := a.send(ctx, t, m)
	if err != nil {
		for _, text := range texts {
			a.opts.Secrets.Forget(text, m.Result.Key) // it may have been replaced
		}
	}
	return secrets.Error(err)
}

func (a *Announcer) send(ctx context.Context, t config.Target, m Message) error {
	switch {
	case t.Webhook != "":
		return a.webhook(ctx, t, m)
	case a.opts.AWS == nil:
		return errNoAWS
	case t.SQS != "":
		return a.opts.AWS.SendMessage(ctx, t.SQS, m)
	}
	return a.opts.AWS.PutEvent(ctx, t.EventBridge, m)
}
