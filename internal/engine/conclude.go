package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
)

// An announcement that fails is tried again after a quarter of the time since
// the job finished, within these bounds, until the job's retention ends.
const (
	minAnnounceWait = 2 * time.Second
	maxAnnounceWait = time.Hour
)

// advance saves t's next record and screens the job again, as it stands
// whether this change or another worker's won.
func (e *Engine) advance(t *task, next *jobstore.Record) bool {
	current, _, err := e.save(t.work, next)
	if err != nil {
		e.setBack(err, t)
		return false
	}
	t.record = current
	return e.screen(t)
}

// bury ends a job that has not been claimed.
func (e *Engine) bury(t *task, code, message string) bool {
	return e.advance(t, dead(*t.record, code, message, e.now()))
}

// save stores a record durably, unless another worker has changed it.
func (e *Engine) save(ctx context.Context, next *jobstore.Record) (current *jobstore.Record, saved bool, err error) {
	if next.State.Finished() {
		next.Expires = next.Finished.Add(e.o.Config.Retention)
	}
	err = insist(ctx, func() error {
		if current, saved, err = e.o.Store.Save(ctx, next); saved && err == nil {
			return e.o.Store.Records.Sync(ctx)
		}
		return err
	})
	return current, saved && err == nil, err
}

// conclude ends the task of a finished job, once everyone has been told.
func (e *Engine) conclude(t *task) {
	r := t.record
	err := e.tell(t.work, r, t.letterBody())
	err = errors.Join(err, e.reportFinished(t.work, r)) // before the task ends, after which Run may return
	if err != nil {
		e.o.Log.Warn("could not announce a finished job, and will try again", "id", r.ID, "api", r.API, "error", err)
		now := e.now()
		e.putOff(t, now.Add(min(max(now.Sub(r.Finished)/4, minAnnounceWait), maxAnnounceWait)))
		return
	}
	if t.env.Body != nil && r.State != job.Dead && e.o.Blobs != nil {
		_ = e.o.Blobs.Delete(t.work, t.env.Body.Blob) // else the lifecycle rule does
	}
	t.done(true)
}

// tell sends what a finished job owes: its message to the DLQ, and its result to
// its targets. It crosses off each that succeeds, so that the rest are not repeated.
func (e *Engine) tell(ctx context.Context, r *jobstore.Record, message []byte) error {
	if !r.HasPendingDelivery() {
		return nil
	}
	next := *r
	var letterErr error
	if r.DeadLetterPending {
		letterErr = e.sendLetter(ctx, letterOf(r, message))
		next.DeadLetterPending = letterErr != nil
	}
	announceErr := e.announce(ctx, &next)
	if next.DeadLetterPending == r.DeadLetterPending && len(next.Notify) == len(r.Notify) && next.TaskToken == r.TaskToken {
		return errors.Join(letterErr, announceErr)
	}
	_, _, err := e.o.Store.Save(ctx, &next)
	return errors.Join(letterErr, announceErr, err)
}

// announce removes from r the targets that it reaches.
func (e *Engine) announce(ctx context.Context, r *jobstore.Record) error {
	if len(r.Notify) == 0 && r.TaskToken == "" {
		return nil
	}
	if e.now() > r.Expires {
		e.o.Log.Error("gave up announcing a job at the end of its retention", "id", r.ID, "api", r.API, "targets", r.Notify)
		r.Notify, r.TaskToken = nil, ""
		return nil
	}
	return e.useResult(ctx, r, func(result job.Result) error { return e.announceResult(ctx, r, result) })
}

func (e *Engine) announceResult(ctx context.Context, r *jobstore.Record, result job.Result) error {
	id, link := token(r.Ref, r.Finished), ""
	if r.Reply.Blob != "" && e.o.Blobs != nil {
		link = e.o.Blobs.Location(r.Reply.Blob)
	}
	left := slices.Clone(r.Notify)
	err := parallel.Each(len(left)+1, func(i int) (err error) {
		if i == len(left) {
			if r.TaskToken != "" {
				if err = e.o.Announcer.Announce(ctx, nil, r.TaskToken, result, id, link); err == nil {
					r.TaskToken = ""
				}
			}
		} else if _, configured := e.o.Config.Targets[left[i]]; !configured {
			e.o.Log.Warn("a job's target is no longer configured", "id", r.ID, "target", left[i])
			left[i] = ""
		} else if err = e.o.Announcer.Announce(ctx, []string{left[i]}, "", result, id, link); err == nil {
			left[i] = ""
		}
		return err
	})
	r.Notify = slices.DeleteFunc(left, func(target string) bool { return target == "" })
	return err
}
