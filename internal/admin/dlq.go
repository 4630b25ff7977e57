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
	// letterSize is about what a letter takes without its content.
	letterSize = 1 << 10
	// maxPath is enough of a path to know a job by.
	maxPath = 200
)

// A Selection picks letters from the DLQ. What it leaves out matches all.
type Selection struct {
	Scope
	IDs []string `json:"ids,omitempty"`
	// Reason is a letter's code, or any part of its reason.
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
	// Partial says that the listing ended before the DLQ did, so that later letters
	// may be missing.
	Partial bool `json:"partial"`
}

// Removed counts the letters that left the DLQ.
type Removed struct {
	Count int `json:"count"`
	// Stale are not in Count: their jobs had been started again already.
	Stale int `json:"stale"`
	// Partial says that some letters could not be read: too many others were in the
	// way, or another reader had them.
	Partial bool `json:"partial"`
}

func idOf(d *delivery) string { return cmp.Or(d.ID, "message-"+d.message.ID) }

func (s *Selection) matches(d *delivery) bool {
	return s.covers(d.API, d.Key) && (len(s.IDs) == 0 || slices.Contains(s.IDs, idOf(d))) &&
		(strings.EqualFold(s.Reason, d.Code) || strings.Contains(strings.ToLower(d.Message), strings.ToLower(s.Reason))) &&
		(s.DiedBy.IsZero() || !d.Died.After(s.DiedBy))
}

func letterOf(d *delivery, content bool) DeadLetter {
	l := DeadLetter{ID: idOf(d), API: d.API, Key: d.Key, Code: d.Code, Reason: d.Message, Died: d.Died}
	env, err := jobstore.OpenEnvelope(d.Body)
	j := &env.Job
	isJob := err == nil
	if isJob {
		l.Call = j.Method + " " + strings.ToValidUTF8(j.Path[:min(len(j.Path), maxPath)], "")
	}
	if content && isJob {
		l.Job = j.AppendJSON(nil)
	} else if content {
		l.Message = string(d.Body)
	}
	return l
}

// walk shows visit the letters that match. An API that is not configured may
// still have letters; if it has none, its name is a mistake.
func (d *Direct) walk(ctx context.Context, s Selection, visit visitor) (partial bool, err error) {
	select {
	case d.walking <- struct{}{}:
		defer func() { <-d.walking }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	_, unknown := d.all(s.Scope)
	whole, err := d.walkDLQ(ctx, func(batch []*delivery) ([]*delivery, bool, error) {
		if ctx.Err() != nil {
			return nil, false, ctx.Err()
		}
		if slices.ContainsFunc(batch, func(l *delivery) bool { return l.API == s.API }) {
			unknown = nil
		}
		return visit(slices.DeleteFunc(batch, func(l *delivery) bool { return !s.matches(l) }))
	})
	if whole && err == nil {
		err = unknown
	}
	return !whole, err
}

// DeadLetters implements [Operator].
func (d *Direct) DeadLetters(ctx context.Context, s Selection) (DeadLetters, error) {
	if s.Limit < 0 || s.Limit > maxListed {
		return DeadLetters{}, refuse(ErrInvalid, "a listing holds from 1 to %d letters, not %d", maxListed, s.Limit)
	}
	letters := []DeadLetter{}
	limit := cmp.Or(s.Limit, maxListed)
	size := 0
	largest := int64(limit) * letterSize
	if s.Content {
		largest += maxContent
	}
	if err := membudget.Reserve(ctx, largest); err != nil {
		return DeadLetters{}, err
	}
	partial, err := d.walk(ctx, s, func(batch []*delivery) ([]*delivery, bool, error) {
		for _, dead := range batch {
			l := letterOf(dead, s.Content)
			letters = append(letters, l)
			size = size + len(l.Job) + len(l.Message)
		}
		return nil, len(letters) <= limit && size < maxContent, nil
	})
	slices.SortFunc(letters, func(a, b DeadLetter) int { return cmp.Or(b.Died.Compare(a.Died), cmp.Compare(a.ID, b.ID)) })
	return DeadLetters{letters[:min(len(letters), limit)], partial}, err
}

// Redrive implements [Operator]. A job that dies again meanwhile stays dead.
func (d *Direct) Redrive(ctx context.Context, s Selection) (Removed, error) {
	defer d.forgetEstimates()
	var r Removed
	var err error
	began := time.Now()
	sent := map[[sha256.Size]byte]bool{}
	r.Partial, err = d.walk(ctx, s, func(batch []*delivery) ([]*delivery, bool, error) {
		batch = slices.DeleteFunc(batch, func(l *delivery) bool {
			name := fingerprint(l)
			again := sent[name] && l.Died.After(began)
			sent[name] = true
			return again
		})
		n, err := d.sendBack(ctx, batch)
		if err != nil {
			return nil, false, err
		}
		r.Count = r.Count + n
		r.Stale = r.Stale + len(batch) - n
		return batch, true, nil
	})
	return r, err
}

// fingerprint is the same for each death of one job, or of one message.
func fingerprint(l *delivery) [sha256.Size]byte {
	if l.ID == "" {
		return sha256.Sum256(l.Body)
	}
	return sha256.Sum256([]byte(l.API + "\x00" + l.Key + "\x00" + l.ID))
}

// Purge implements [Operator]. The jobs' records still say that they are dead.
func (d *Direct) Purge(ctx context.Context, s Selection) (Removed, error) {
	var r Removed
	var err error
	r.Partial, err = d.walk(ctx, s, func(batch []*delivery) ([]*delivery, bool, error) {
		r.Count += len(batch)
		return batch, true, nil
	})
	return r, err
}
