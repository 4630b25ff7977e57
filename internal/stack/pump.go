package stack

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/admin"
)

const (
	// surveyEvery makes every fourth run survey, whatever the schedule's jitter, so
	// that no five-minute period of an alarm goes without.
	surveyEvery = 3*time.Minute + 30*time.Second
	// surveyTime is kept free for a survey, which a large backlog must not crowd out.
	surveyTime = 10 * time.Second
	// responseReserve is kept free to report a run that is out of time.
	responseReserve = time.Second
)

// Pump returns the pump's handler. Lambda gives a process one event at a time.
func (f *Function) Pump() func(context.Context) error {
	// A cold start may follow a deploy, and new limits may bring turns forward.
	everyLine := true
	var surveyed time.Time
	return func(ctx context.Context) error {
		ctx, beforeFreeze := f.begin(ctx)
		defer beforeFreeze()
		ctx, cancel := stopEarly(ctx, responseReserve)
		defer cancel()
		work, cancel := stopEarly(ctx, surveyTime)
		defer cancel()

		err := f.engine.Pump.Run(work, everyLine)
		if work.Err() != nil {
			slog.Warn("the pump ran out of time, and goes on in its next run", "error", err)
		}
		// Had it no time for every line, they still come due by themselves.
		everyLine = everyLine && err != nil && work.Err() == nil
		if time.Since(surveyed) >= surveyEvery {
			surveyed = time.Now()
			err = errors.Join(err, f.survey(ctx))
		}
		return err
	}
}

func (f *Function) survey(ctx context.Context) error {
	surveys, err := admin.ReadAPIStats(ctx, f.engine)
	if err != nil {
		return err
	}
	depth, err := f.parts.Queue.Depth(ctx)
	if err != nil {
		return err
	}
	f.metrics.APIStats(surveys, depth.Ready+depth.Hidden)
	valkey := f.parts.valkey
	if valkey != nil {
		var warning string
		warning, err = valkey.Warning(ctx)
		if warning != "" {
			slog.Warn(warning)
		}
	}
	return err
}

func stopEarly(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(ctx, deadline.Add(-by))
	}
	return context.WithCancel(ctx)
}
