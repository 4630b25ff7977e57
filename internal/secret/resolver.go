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
	// maxCached allows a secret for each of that many keys, in a few megabytes.
	maxCached = 10_000
	// cacheTTL is how long a changed secret goes unnoticed if the old one still works.
	cacheTTL = 5 * time.Minute
	// rereadAfter spaces out reads that failed or brought nothing new, so that bad
	// credentials cost a source one read in this time, and not one for each job.
	rereadAfter = 5 * time.Second
	// readTimeout leaves an AWS client room for its own retries.
	readTimeout = 10 * time.Second
)

var (
	// ErrMissing matches failures that last until someone acts: no such secret
	// or field, an empty one, or no permission. Any other error means
	// that a source is down.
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
	cache *simplelru.LRU[cacheKey, cacheEntry]
}

type cacheKey struct{ scheme, name string }

// A cacheEntry is the outcome of the last read of one secret.
type cacheEntry struct {
	value   string
	err     error
	expires time.Time
	// earliestReread is the earliest expiry that Forget may set.
	earliestReread time.Time
	// forgotten says that Forget was called since the read.
	forgotten bool
}

// NewResolver returns a Resolver with a source for each scheme. That of "env" is the
// process's environment unless sources has it. A nil now is [time.Now].
func NewResolver(sources map[string]Source, now func() time.Time) *Resolver {
	if now == nil {
		now = time.Now
	}
	all := map[string]Source{envSource: readEnv}
	maps.Copy(all, sources)
	cache, _ := simplelru.NewLRU[cacheKey, cacheEntry](maxCached, nil) // fails only for a size below 1
	wallClock := func() time.Time {
		return now().Round(0) // the monotonic clock may stand still in a frozen Lambda
	}
	return &Resolver{sources: all, cache: cache, now: wallClock}
}

// readEnv is the [Source] for [envSource]. It does not use LookupEnv, which ignores case
// on Windows and would give two keys one secret.
func readEnv(_ context.Context, name string) (string, error) {
	for _, variable := range os.Environ() {
		variableName, value, _ := strings.Cut(variable, "=")
		if variableName == name {
			return value, nil
		}
	}
	return "", fmt.Errorf("%w: the environment variable is not set", ErrMissing)
}

// Resolve returns text with its references replaced by their values, less any
// final line break. It adds each value to seen, unless seen is nil. While a
// source is out of reach, it uses the last value read from it.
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
		value, err := r.resolveReference(ctx, ref)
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

// Forget expires the cached secrets in text, so that they are read again when next
// resolved. If the last such read brought nothing new, that waits a few seconds.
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
		id := cacheKey{ref.scheme, ref.name}
		if entry, ok := r.cache.Peek(id); ok {
			entry.expires = entry.earliestReread
			entry.forgotten = true
			r.cache.Add(id, entry)
		}
	}
}

func (r *Resolver) resolveReference(ctx context.Context, ref reference) (string, error) {
	value, err := r.lookup(ctx, cacheKey{ref.scheme, ref.name})
	if err != nil {
		return "", err
	}
	if ref.field != "" {
		value, err = jsonField(value, ref.field)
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

// lookup returns a whole secret, from the cache or else from its source.
func (r *Resolver) lookup(ctx context.Context, id cacheKey) (string, error) {
	if entry, fresh := r.cached(id); fresh {
		return entry.value, entry.err
	}
	// Others share the read, so it does not end with this caller's context.
	read := r.reads.DoChan(id.scheme+":"+id.name, func() (any, error) {
		entry := r.readSource(context.WithoutCancel(ctx), id)
		return entry.value, entry.err
	})
	select {
	case result := <-read:
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (r *Resolver) cached(id cacheKey) (entry cacheEntry, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, _ = r.cache.Get(id)
	return entry, r.now().Before(entry.expires)
}

// readSource reads a secret and caches the outcome, unless another read just has.
func (r *Resolver) readSource(ctx context.Context, id cacheKey) cacheEntry {
	old, fresh := r.cached(id)
	if fresh {
		return old
	}
	source := r.sources[id.scheme]
	if source == nil {
		return cacheEntry{err: fmt.Errorf("%w: this program cannot read %s", ErrMissing, id.scheme)}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	value, err := source(ctx, id.name)
	entry := old.afterRead(value, err, r.now())

	r.mu.Lock()
	defer r.mu.Unlock()
	r.cache.Add(id, entry)
	return entry
}

// afterRead returns the entry that follows e, given what a read brought.
func (e cacheEntry) afterRead(value string, err error, now time.Time) cacheEntry {
	soon := now.Add(rereadAfter)
	switch {
	case err != nil && e.value != "" && !errors.Is(err, ErrMissing):
		return cacheEntry{value: e.value, expires: soon, earliestReread: soon}
	case err != nil:
		return cacheEntry{err: err, expires: soon, earliestReread: soon}
	case e.forgotten && value == e.value:
		return cacheEntry{value: value, expires: now.Add(cacheTTL), earliestReread: soon}
	}
	return cacheEntry{value: value, expires: now.Add(cacheTTL)}
}

// jsonField returns a top-level string or number of a JSON object.
func jsonField(object, name string) (string, error) {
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
