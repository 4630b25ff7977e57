package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/queue"
)

const (
	// Letters stay out of sight for letterHiding if their reader is killed, and for
	// hidingEach more for each that it held, since it must renew them all in time.
	letterHiding = 30 * time.Second
	hidingEach   = 10 * time.Millisecond
	// letterWait is the long poll after which SQS is taken to hold no more.
	letterWait  = 2 * time.Second
	letterBatch = 200
	// maxPassedOver bounds the letters that one walk keeps hidden in SQS, which stops
	// delivering at about 120,000. A resident process's own queue has no such bound.
	maxPassedOver = 100_000
)

// A Delivery is a letter as it was received from the DLQ.
type Delivery struct {
	DeadLetter
	message queue.Message
}

// MessageID is the DLQ's name for the letter.
func (d *Delivery) MessageID() string { return d.message.ID }

// Job returns the job in the letter, if it holds one.
func (d *Delivery) Job() (job.Job, bool) {
	env, err := openEnvelope(d.Body)
	return env.Job, err == nil
}

// WalkDLQ shows visit each letter once, a batch at a time, until it returns
// false for more. The letters that it returns are deleted; the others are left
// as they were. whole says that the walk came to the end of the DLQ.
//
// A queue can be read only by hiding its messages, so two walks at once each
// see a part, and say so.
func (e *Engine) WalkDLQ(ctx context.Context, visit func([]*Delivery) (remove []*Delivery, more bool, err error)) (whole bool, err error) {
	before, err := e.o.DLQ.Depth(ctx)
	if err != nil {
		return false, err
	}
	w := &walk{dlq: e.o.DLQ, held: map[string]string{}, hidden: e.now(), hiding: letterHiding}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.hiding)
		defer cancel()
		err = errors.Join(err, w.hideAll(ctx, 0), e.o.Store.Records.Sync(ctx))
	}()
	wait := letterWait
	if e.o.Host.Resident {
		wait = 0
	}
	for more := true; more && (e.o.Host.Resident || len(w.held) < maxPassedOver); {
		if err := w.renew(ctx, e.now()); err != nil {
			return false, err
		}
		messages, err := w.dlq.Receive(ctx, letterBatch, w.hiding, wait)
		if err != nil {
			return false, err
		}
		if len(messages) == 0 {
			return w.sawAll(ctx, before)
		}
		var remove []*Delivery
		remove, more, err = visit(w.hold(messages))
		if err := errors.Join(err, w.remove(ctx, remove)); err != nil {
			return false, err
		}
	}
	return false, nil
}

type walk struct {
	dlq queue.Queue
	// held has the receipt of each message that is hidden, by its id.
	held map[string]string
	// The held messages were last hidden at an instant, for a length of time.
	hidden gate.Instant
	hiding time.Duration
	seen   int
}

// sawAll reports whether no other reader kept messages from a walk that has come
// to the end. The queue's counts are rough, so it takes two to say otherwise.
func (w *walk) sawAll(ctx context.Context, before queue.Depth) (bool, error) {
	if w.seen >= before.Ready+before.Hidden {
		return true, nil
	}
	after, err := w.dlq.Depth(ctx)
	return err == nil && after.Ready+after.Hidden <= len(w.held), err
}

// hold notes the messages' receipts, and returns those that are new.
func (w *walk) hold(messages []queue.Message) (fresh []*Delivery) {
	for _, m := range messages {
		if _, seen := w.held[m.ID]; !seen {
			w.seen++
			fresh = append(fresh, &Delivery{ReadDeadLetter(m), m})
		}
		w.held[m.ID] = m.Receipt
	}
	return fresh
}

func (w *walk) remove(ctx context.Context, letters []*Delivery) error {
	receipts := make([]string, len(letters))
	for i, d := range letters {
		receipts[i] = w.held[d.message.ID]
		delete(w.held, d.message.ID)
	}
	// What has been sent on should go, even if the walk is interrupted just now.
	return w.dlq.Delete(context.WithoutCancel(ctx), receipts)
}

func (w *walk) renew(ctx context.Context, now gate.Instant) error {
	if now.Sub(w.hidden) < w.hiding/2 {
		return nil
	}
	w.hidden = now
	w.hiding = letterHiding + time.Duration(len(w.held))*hidingEach
	return w.hideAll(ctx, w.hiding)
}

func (w *walk) hideAll(ctx context.Context, d time.Duration) error {
	hidings := make([]queue.Hiding, 0, len(w.held))
	for _, receipt := range w.held {
		hidings = append(hidings, queue.Hiding{Receipt: receipt, For: d})
	}
	return w.dlq.Hide(ctx, hidings)
}

// Redrive sends letters back to the queue, and returns how many. It leaves out
// those whose job has been started again since. Delete the letters afterwards:
// sending one twice starts its job once.
func (e *Engine) Redrive(ctx context.Context, letters []*Delivery) (sent int, err error) {
	tasks := make([]*task, len(letters))
	if err := parallel.Each(len(letters), func(i int) (err error) {
		tasks[i], err = e.revival(ctx, letters[i])
		return err
	}); err != nil {
		return 0, err
	}
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return t == nil })
	messages := make([]queue.Outgoing, len(tasks))
	for i, t := range tasks {
		messages[i] = queue.Outgoing{Body: t.message.Body, Attributes: t.message.Attributes, Group: group(t.env.Job.Ref())}
	}
	if err := e.o.Queue.Send(ctx, messages); err != nil {
		return 0, err
	}
	_ = parallel.Each(len(tasks), func(i int) error {
		if t := tasks[i]; t.env.Accepted != 0 {
			_ = e.findRecord(t) // the consumer does the same; this only shows it sooner
		}
		return nil
	})
	return len(tasks), nil
}

// revival returns the task that a letter would become, or nil if it is out of date.
func (e *Engine) revival(ctx context.Context, d *Delivery) (*task, error) {
	t := &task{ctx: ctx, work: ctx, message: d.message}
	t.env, _ = openEnvelope(d.Body) // if it is no job, the consumer has another look
	if t.env.Accepted == 0 || d.Died.IsZero() {
		return t, nil
	}
	r, err := e.o.Store.Record(ctx, t.env.Job.Ref())
	if err != nil || (r.State != "" && (r.State != job.Dead || r.Finished != gate.At(d.Died))) {
		return nil, err
	}
	return t, nil
}
