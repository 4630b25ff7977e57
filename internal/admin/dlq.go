package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/membudget"
)

const (
	// maxListed bounds a listing, and maxContent the bytes of content in it.
	maxListed  = 10_000
	maxContent = 16 << 20
	// deadLetterSize is about the memory that one takes without its content.
	deadLetterSize = 1 << 10
	// maxPath is enough of a path to know a job by.
	maxPath = 200
)

// A DLQFilter picks dead letters from the DLQ. A field that is not set matches all.
type DLQFilter struct {
	Scope
	IDs []string `json:"ids,omitempty"`
	// Reason is a dead letter's code, or any part of its reason.
	Reason string `json:"reason,omitempty"`
	// DiedBy leaves out the jobs that died later.
	DiedBy time.Time `json:"died_by,omitzero"`

	// Limit ends a listing after that many. Content lists each whole message.
	Limit   int  `json:"limit,omitempty"`
	Content bool `json:"content,omitempty"`
}

// A DeadLetter is a dead job, or a message that never became one. The ID of such a
// message is "message-" and the DLQ's name for it.
type DeadLetter struct {
	ID     string    `json:"id"`
	API    string    `json:"api,omitempty"`
	Key    string    `json:"key,omitempty"`
	Code   string    `json:"code"`
	Reason string    `json:"reason"`
	Died   time.Time `json:"died,omitzero"`
	// Call is the job's method and the start of its path.
	Call string `json:"call,omitempty"`

	// The content is a Job, or else the Message as it came.
	Job     json.RawMessage `json:"job,omitempty"`
	Message string          `json:"message,omitempty"`
}

// DeadLetters is a listing, the latest first.
type DeadLetters struct {
	DeadLetters []DeadLetter `json:"letters"`
	// Partial says that the listing ended before the DLQ did, so that later dead
	// letters may be missing.
	Partial bool `json:"partial"`
}

// Removed counts the dead letters that left the DLQ.
type Removed struct {
	Count int `json:"count"`
	// Stale counts those whose jobs had been started again already. They are not in Count.
	Stale int `json:"stale"`
	// Partial says that some dead letters could not be read: too many others were in
	// the way, or another reader had them.
	Partial bool `json:"partial"`
}

// listedID is the id by which an operator names a dead letter.
func (d *delivery) listedID() string {
	return cmp.Or(d.ID, "message-"+d.message.ID)
}

// listing returns d as a listing shows it.
func (d *delivery) listing(withContent bool) DeadLetter {
	dead := DeadLetter{
		ID:     d.listedID(),
		API:    d.API,
		Key:    d.Key,
		Code:   d.Code,
		Reason: d.Message,
		Died:   d.Died,
	}
	envelope, err := jobstore.OpenEnvelope(d.Body)
	if err != nil {
		// The message never became a job.
		if withContent {
			dead.Message = string(d.Body)
		}
		return dead
	}
	j := &envelope.Job
	pathStart := j.Path[:min(len(j.Path), maxPath)]
	dead.Call = j.Method + " " + strings.ToValidUTF8(pathStart, "")
	if withContent {
		dead.Job = j.AppendJSON(nil)
	}
	return dead
}

// fingerprint is the same for each death of one job, or of one message.
func (d *delivery) fingerprint() [sha256.Size]byte {
	if d.ID == "" {
		return sha256.Sum256(d.Body)
	}
	return sha256.Sum256([]byte(d.API + "\x00" + d.Key + "\x00" + d.ID))
}

func (s *DLQFilter) matches(dead *delivery) bool {
	switch {
	case !s.covers(dead.API, dead.Key):
		return false
	case len(s.IDs) > 0 && !slices.Contains(s.IDs, dead.listedID()):
		return false
	case !s.DiedBy.IsZero() && dead.Died.After(s.DiedBy):
		return false
	}
	return strings.EqualFold(s.Reason, dead.Code) ||
		strings.Contains(strings.ToLower(dead.Message), strings.ToLower(s.Reason))
}

// walkMatching shows visit the dead letters that match s. An API that is no longer
// configured may still have some, so its name is an error only if it has none.
func (d *Direct) walkMatching(ctx context.Context, s DLQFilter, visit visitor) (partial bool, err error) {
	select {
	case d.dlqLock <- struct{}{}:
		defer func() { <-d.dlqLock }()
	case <-ctx.Done():
		return false, ctx.Err()
	}

	_, unknownAPI := d.apisIn(s.Scope)
	whole, err := d.walkDLQ(ctx, func(batch []*delivery) (remove []*delivery, more bool, err error) {
		if ctx.Err() != nil {
			return nil, false, ctx.Err()
		}
		var selected []*delivery
		for _, dead := range batch {
			if dead.API == s.API {
				unknownAPI = nil
			}
			if s.matches(dead) {
				selected = append(selected, dead)
			}
		}
		return visit(selected)
	})
	if whole && err == nil {
		err = unknownAPI
	}
	return !whole, err
}

// DeadLetters implements [Operator].
func (d *Direct) DeadLetters(ctx context.Context, s DLQFilter) (DeadLetters, error) {
	if s.Limit < 0 || s.Limit > maxListed {
		return DeadLetters{}, refuse(ErrInvalid, "a listing holds from 1 to %d letters, not %d", maxListed, s.Limit)
	}
	limit := cmp.Or(s.Limit, maxListed)
	memory := int64(limit) * deadLetterSize
	if s.Content {
		memory += maxContent
	}
	if err := membudget.Reserve(ctx, memory); err != nil {
		return DeadLetters{}, err
	}

	list := []DeadLetter{}
	contentSize := 0
	partial, err := d.walkMatching(ctx, s, func(batch []*delivery) (remove []*delivery, more bool, err error) {
		for _, dead := range batch {
			listed := dead.listing(s.Content)
			list = append(list, listed)
			contentSize += len(listed.Job) + len(listed.Message)
		}
		more = len(list) <= limit && contentSize < maxContent
		return nil, more, nil
	})
	slices.SortFunc(list, func(a, b DeadLetter) int {
		return cmp.Or(b.Died.Compare(a.Died), cmp.Compare(a.ID, b.ID))
	})
	list = list[:min(len(list), limit)]
	return DeadLetters{DeadLetters: list, Partial: partial}, err
}

// Redrive implements [Operator]. A job that dies again meanwhile stays dead.
func (d *Direct) Redrive(ctx context.Context, s DLQFilter) (Removed, error) {
	defer d.forgetEstimates()
	var removed Removed
	began := time.Now()
	seen := map[[sha256.Size]byte]bool{}
	partial, err := d.walkMatching(ctx, s, func(batch []*delivery) (remove []*delivery, more bool, err error) {
		for _, dead := range batch {
			fingerprint := dead.fingerprint()
			diedAgain := seen[fingerprint] && dead.Died.After(began)
			seen[fingerprint] = true
			if !diedAgain {
				remove = append(remove, dead)
			}
		}
		sent, err := d.sendBack(ctx, remove)
		if err != nil {
			return nil, false, err
		}
		removed.Count += sent
		removed.Stale += len(remove) - sent
		return remove, true, nil
	})
	removed.Partial = partial
	return removed, err
}

// Purge implements [Operator]. The jobs' records still say that they are dead.
func (d *Direct) Purge(ctx context.Context, s DLQFilter) (Removed, error) {
	count := 0
	partial, err := d.walkMatching(ctx, s, func(batch []*delivery) (remove []*delivery, more bool, err error) {
		count += len(batch)
		return batch, true, nil
	})
	return Removed{Count: count, Partial: partial}, err
}
