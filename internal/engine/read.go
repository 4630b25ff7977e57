package engine

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/queue"
)

// The steps of a task report whether it goes on. If not, they have ended it.

// read opens t's message and finds its job's record.
func (e *Engine) read(t *task) bool {
	var err error
	switch t.env, err = openEnvelope(t.message.Body); {
	case errors.Is(err, errForeign):
		if !e.adopt(t) {
			return false
		}
	case errors.Is(err, errLaterFormat):
		e.setBack(err, t) // a deploy is under way
		return false
	case err != nil:
		e.reject(t, codeUnreadable, err)
		return false
	default:
		if err := e.findRecord(t); err != nil {
			e.setBack(err, t)
			return false
		}
	}
	t.booked = t.env.Turn || t.message.Receives > 1
	if t.api = e.o.Config.APIs[t.env.Job.API]; t.api != nil {
		t.costs = t.env.costs(t.api)
	}
	return true
}

func (e *Engine) findRecord(t *task) (err error) {
	env, now := &t.env, e.now()
	fresh := e.newRecord(&env.Job, env.Digest, env.Accepted)
	died, redriven := t.message.Attributes[attrDied]
	if !env.Again && t.message.Receives <= 1 && !redriven {
		// Most likely nothing has happened to it. If so, claiming it will show.
		t.record, fresh.Rev = fresh, int64(env.Accepted)
		return nil
	}
	if t.record, err = e.o.Store.Record(t.work, env.Job.Ref()); err != nil {
		return err
	}
	switch r := t.record; {
	case redriven && r.State == "":
		fresh.Rev, fresh.Place = r.Rev, now
		t.record, _, err = e.o.Store.Save(t.work, fresh)
	case r.Accepted == env.Accepted && (Submission{died: died}).revives(r):
		// Naming the death keeps a duplicate of this message from undoing the next one.
		t.record, _, err = e.o.Store.Save(t.work, revived(r, fresh, now))
	}
	return err
}

// adopt accepts the jobs in a message that was sent straight to the queue. One
// job goes on as this task; several are submitted.
func (e *Engine) adopt(t *task) bool {
	jobs, err := e.o.Adopt(t.message)
	if err != nil {
		e.reject(t, codeUnreadable, err)
		return false
	}
	for i := range jobs {
		// So that another delivery of the message makes no second job.
		if j := &jobs[i]; j.ID == "" && len(jobs) == 1 {
			j.ID = t.message.ID
		} else if j.ID == "" {
			j.ID = t.message.ID + "-" + strconv.Itoa(i)
		}
	}
	if len(jobs) == 1 {
		if err = e.acceptTask(t, &jobs[0], Submission{died: t.message.Attributes[attrDied]}); err != nil && t.message.Receives > 1 {
			err = e.readopt(t, &jobs[0], err)
		}
	} else if _, err = e.Submit(t.work, jobs, Submission{}); err == nil {
		t.done(true)
		return false
	}
	if _, rejected := errors.AsType[*Rejection](err); rejected {
		e.reject(t, codeInvalid, err)
	} else if err != nil {
		e.setBack(err, t)
	}
	return err == nil
}

// readopt goes on with a job that an earlier delivery recorded and that is now
// refused, so that its record comes to an end too. Otherwise it returns refusal.
func (e *Engine) readopt(t *task, j *job.Job, refusal error) error {
	r, err := e.o.Store.Record(t.work, j.Ref())
	if _, rejected := errors.AsType[*Rejection](refusal); err != nil || !rejected || r.Digest != j.Digest() || r.State.Finished() {
		return cmp.Or(err, refusal)
	}
	t.record, t.env = r, envelope{Accepted: r.Accepted, Digest: r.Digest, Job: *j}
	return nil
}

// acceptTask records j and makes it t's job, without sending a message.
func (e *Engine) acceptTask(t *task, j *job.Job, s Submission) error {
	api, err := e.admit(j)
	if err != nil {
		return &Rejection{Err: err}
	}
	if t.record, err = e.accept(t.work, j, e.ticks.Next(e.now(), 1), s); errors.Is(err, ErrConflict) {
		return &Rejection{Err: err}
	} else if err != nil {
		return err
	}
	t.env, err = e.wrap(t.work, j, api, t.record, s.Trace)
	return err
}

func adoptJobs(m queue.Message) ([]job.Job, error) {
	jobs, _, err := job.ParseBatch(m.Body)
	return jobs, err
}

// screen deals with a job that is not to be called now: finished, running
// elsewhere, not yet due, too late, or no longer allowed.
func (e *Engine) screen(t *task) bool {
	r, now := t.record, e.now()
	switch {
	case r.State == "" && now < t.env.Accepted.Add(e.o.Config.Retention):
		// It cannot have finished and been forgotten, so the table was replaced.
		fresh := e.newRecord(&t.env.Job, t.env.Digest, t.env.Accepted)
		fresh.Rev = r.Rev
		return e.advance(t, fresh)
	case r.State == "" || r.Accepted != t.env.Accepted:
		t.done(true) // a stray copy of a job that is long done
		return false
	case r.State.Finished():
		e.conclude(t)
		return false
	case r.State == job.Running && r.Until > now:
		e.putOff(t, r.Until)
		return false
	}
	if err := e.readmit(t); err != nil {
		return e.bury(t, codeInvalid, "the configuration no longer allows it: "+err.Error())
	}
	if r.State == job.Running {
		return e.advance(t, abandoned(*r, &t.env.Job, t.api, now))
	}
	last, why := lastChance(r, &t.env.Job, t.api)
	if last != 0 && last <= max(now, r.Until) {
		return e.bury(t, why.Code, why.Message)
	}
	if r.Until > now {
		e.putOff(t, r.Until)
		return false
	}
	return true
}

// readmit checks t's job against the configuration, which may have changed.
func (e *Engine) readmit(t *task) error {
	j := t.env.Job
	if t.env.Body != nil && t.costs != nil {
		j.Cost = t.costs // they were estimated from a body that is not at hand
	}
	_, err := e.o.Config.Admit(&j)
	return err
}

// expiry is when a parked job must be looked at even if its turn has not come.
func (t *task) expiry() gate.Instant {
	last, _ := lastChance(t.record, &t.env.Job, t.api)
	return last
}

func (t *task) expired(now gate.Instant) bool {
	last := t.expiry()
	return last != 0 && last <= now
}
