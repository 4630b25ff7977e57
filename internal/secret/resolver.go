package secret

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"
)

const (
	// maxCached is a few megabytes of secrets: one for each of that many keys.
	maxCached = 10_000
	// cacheFor is how long a changed secret goes unnoticed if the old one still works.
	cacheFor = 5 * time.Minute
	// rereadAfter spaces out reads that failed or brought nothing new, so that
	// bad credentials cost a source one read in this time and not one a job.
	rereadAfter = 5 * time.Second
	// readTimeout leaves an AWS client room for its own retries.
	readTimeout = 10 * time.Second
)

var (
	// ErrMissing matches failures that last until someone acts: no such secret
	// or field, an empty one, or no permission. Others are a source's outage.
	ErrMissing = errors.New("secret is missing")
	// ErrKey matches a key that [CheckKey] refuses.
	ErrKey = errors.New("unusable key")
)

// A Source reads the secret with a name. Its error matches [ErrMissing] where
// trying again cannot help.
type Source func(ctx context.Context, name string) (string, error)

// A Resolver reads and caches secrets. It is safe for concurrent use.
type Resolver struct {
	sources map[string]Source
	now     func() time.Time
	reads   singleflight.Group

	mu    sync.Mutex
	cache *simplelru.LRU[address, entry]
}

type address struct{ scheme, name string }

type entry struct {
	value   string
	err     error
	expires time.Time
	// holdUntil is the earliest expiry that Forget may set.
	holdUntil time.Time
	forgotten bool
}

// NewResolver returns a Resolver with a source for each scheme. [Env] is the
// process's environment unless sources has it. A nil now is [time.Now].
func NewResolver(sources map[string]Source, now func() time.Time) *Resolver {
	if now == nil {
		now = time.Now
	}
	all := map[string]Source{Env: environment}
	maps.Copy(all, sources)
	cache, _ := simplelru.NewLRU[address, entry](maxCached, nil) // fails only for a size below 1
	return &Resolver{sources: all, cache: cache, now: func() time.Time {
		return now().Round(0) // the monotonic clock may stand still in a frozen Lambda
	}}
}

// environment matches names exactly. Windows' own lookup ignores case, which
// would give two keys one secret.
func environment(_ context.Context, name string) (string, error) {
	for _, variable := range os.Environ() {
		n, value, _ := strings.Cut(variable, "=")
		if n == name {
			return value, nil
		}
	}
	return "", fmt.Errorf("%w: the environment variable is not set", ErrMissing)
}

// Resolve returns text with its references replaced by their values, less any
// final line break. It adds each value to seen, unless seen is nil. While a
// source is out of reach, the last value read from it stands.
func (r *Resolver) Resolve(ctx context.Context, text, key string, seen *Scrubber) (string, error) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	parts, err := parse(text)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrMissing, err)
	}
	var out strings.Builder
	for _, p := range parts {
		if p.ref == nil {
			out.WriteString(p.literal)
			continue
		}
		ref, err := p.ref.forKey(key)
		if err != nil {
			return "", fmt.Errorf("%s: %w: %w", p.ref, ErrKey, err)
		}
		value, err := r.value(ctx, ref)
		if err != nil {
			return "", fmt.Errorf("%s: %w", ref, err)
		}
		if seen != nil {
			seen.Add(value)
		}
		out.WriteString(value)
	}
	return out.String(), nil
}

// Forget has the secrets in text read again when next resolved, or within a
// few seconds if the last such read brought nothing new.
func (r *Resolver) Forget(text, key string) {
	parts, _ := parse(text)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range parts {
		if p.ref == nil {
			continue
		}
		ref, err := p.ref.forKey(key)
		if err != nil {
			continue
		}
		at := address{ref.scheme, ref.name}
		if e, ok := r.cache.Peek(at); ok {
			e.expires = e.holdUntil
			e.forgotten = true
			r.cache.Add(at, e)
		}
	}
}

func (r *Resolver) value(ctx context.Context, ref reference) (string, error) {
	value, err := r.whole(ctx, address{ref.scheme, ref.name})
	if err != nil {
		return "", err
	}
	if ref.field != "" {
		value, err = field(value, ref.field)
		if err != nil {
			r.Forget(ref.String(), "") // the field may have been added since
			return "", err
		}
	}
	value = strings.TrimRight(value, "\r\n")
	if value == "" {
		r.Forget(ref.String(), "")
		return "", fmt.Errorf("%w: it is empty", ErrMissing)
	}
	return value, nil
}

func (r *Resolver) whole(ctx context.Context, at address) (string, error) {
	if e, fresh := r.cached(at); fresh {
		return e.value, e.err
	}
	// Others share the read, so it does not end with this caller's context.
	read := r.reads.DoChan(at.scheme+":"+at.name, func() (any, error) {
		e := r.read(context.WithoutCancel(ctx), at)
		return e.value, e.err
	})
	select {
	case res := <-read:
		return res.Val.(string), res.Err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (r *Resolver) cached(at address) (e entry, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e, _ = r.cache.Get(at)
	return e, r.now().Before(e.expires)
}

func (r *Resolver) read(ctx context.Context, at address) entry {
	old, fresh := r.cached(at)
	if fresh {
		return old
	}
	source := r.sources[at.scheme]
	if source == nil {
		return entry{err: fmt.Errorf("%w: this program cannot read %s", ErrMissing, at.scheme)}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	value, err := source(ctx, at.name)
	e := old.after(value, err, r.now())

	r.mu.Lock()
	defer r.mu.Unlock()
	r.cache.Add(at, e)
	return e
}

// after returns the entry that follows e, given what a read brought.
func (e entry) after(value string, err error, now time.Time) entry {
	soon := now.Add(rereadAfter)
	switch {
	case err != nil && e.value != "" && !errors.Is(err, ErrMissing):
		return entry{value: e.value, expires: soon, holdUntil: soon}
	case err != nil:
		return entry{err: err, expires: soon, holdUntil: soon}
	case e.forgotten && value == e.value:
		return entry{value: value, expires: now.Add(cacheFor), holdUntil: soon}
	}
	return entry{value: value, expires: now.Add(cacheFor)}
}

// field returns a top-level string or number of a JSON object.
func field(object, name string) (string, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(strings.TrimPrefix(object, "\ufeff")), &fields) != nil {
		// The decoder's error would quote the secret.
		return "", fmt.Errorf("%w: it is not a JSON object, so it has no fields", ErrMissing)
	}
	var text string
	if json.Unmarshal(fields[name], &text) == nil {
		return text, nil
	}
	var number json.Number
	if json.Unmarshal(fields[name], &number) == nil {
		return number.String(), nil
	}
	return "", fmt.Errorf("%w: it has no such field that is a string or a number", ErrMissing)
}
