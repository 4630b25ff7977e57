package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// whyPartial says why the counted keys do not hold an API's whole backlog; it is
// empty if they do.
func (s *survey) whyPartial(api *config.API, counted, skipped []*entry) string {
	// A key whose jobs all have their turns is in no index, but its messages are hidden in the queue.
	mayWait := func(e *entry) bool { return e.waiting || (e.used && s.Queue.Hidden > 0) }
	switch {
	case slices.ContainsFunc(skipped, mayWait):
		return fmt.Sprintf("Only the backlogs of %d keys of %s were counted, so no finish is given for all keys.", len(counted), api.Name)
	case s.unread(counted):
		return fmt.Sprintf("%d messages have yet to reach a line, and may be jobs of %s, so no finish is given.", s.Queue.Ready, api.Name)
	}
	return ""
}

// unread reports whether enough messages wait in the queue to put a backlog out.
// They may be any key's.
func (s *survey) unread(counted []*entry) bool {
	backlog := 0
	for _, e := range counted {
		backlog += e.backlog
	}
	return s.Queue.Ready > settledQueue+backlog/10
}

// markPartial withdraws each finish that jobs which were not counted would change.
// They are other keys' unless they are still unread.
func (a *APIStatus) markPartial(scope Scope, unread bool) {
	a.Partial = unread || scope.Key == nil
	a.Finish = time.Time{}
	for i := range a.Keys {
		k := &a.Keys[i]
		k.Partial = unread
		if unread || len(a.Shared.Limits) > 0 {
			k.Finish = time.Time{}
		}
	}
}
