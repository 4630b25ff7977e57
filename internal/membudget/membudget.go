// Package membudget bounds, in bytes, the memory that a server's requests use.
//
// A large body is received into a file, and a large response is sent from one. So
// memory is in use only while the server works or calls an API, never for a slow client.
package membudget

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A body of up to maxSmall bytes costs about what its connection does, and is not counted.
	maxSmall = 64 << 10
	// Requests of up to maxMedium bytes have a pool of their own, so that they never
	// wait behind larger ones. The work on a request takes a few times its size.
	maxMedium  = 2 << 20
	mediumPool = 16 << 20
	largePool  = 64 << 20
	// callPool is for the requests that wait for an API, which may take minutes.
	callPool = 96 << 20
	// maxOnDisk bounds the bodies and responses that are in files.
	maxOnDisk = 1 << 30
	// maxWait is how long a request waits for memory.
	maxWait = 30 * time.Second
)

// ErrBusy refuses a request for which there is no room now.
var ErrBusy = errors.New("the server is busy with other large requests; send this one again")

// A Budget is shared by the handlers that it wraps.
type Budget struct {
	dir                        string
	medium, large, calls, disk *semaphore.Weighted
}

// New returns a budget that keeps its files in dir.
func New(dir string) *Budget {
	return &Budget{
		dir:    dir,
		medium: semaphore.NewWeighted(mediumPool),
		large:  semaphore.NewWeighted(largePool),
		calls:  semaphore.NewWeighted(callPool),
		disk:   semaphore.NewWeighted(maxOnDisk),
	}
}

// Wrap returns a handler within which [Reserve] and [ReadAll] count against b. The
// next handler must write a large response in one piece.
func (b *Budget) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reserved := &reservation{budget: b}
		defer reserved.release()
		response := &spooledResponse{ResponseWriter: w, file: spool{budget: b}}
		defer response.file.close()

		ctx := context.WithValue(r.Context(), reservationKey{}, reserved)
		next.ServeHTTP(response, r.WithContext(ctx))
		reserved.release()   // before the response is sent, since the client may be slow
		_ = response.flush() // an error means that the client has gone
	})
}

// A reservation is the memory that one request is using.
type reservation struct {
	budget *Budget
	pool   *semaphore.Weighted
	bytes  int64
}

type reservationKey struct{}

func (r *reservation) release() {
	if r.pool != nil {
		r.pool.Release(r.bytes)
	}
	r.pool = nil
	r.bytes = 0
}

// Reserve waits until ctx's request may use that many bytes, and reserves them until the
// request ends. Outside [Budget.Wrap] it does nothing. Only the handler's own goroutine
// may call it.
func Reserve(ctx context.Context, bytes int64) error {
	reserved, ok := ctx.Value(reservationKey{}).(*reservation)
	bytes = min(bytes, largePool)
	if !ok || bytes <= max(maxSmall, reserved.bytes) {
		return nil
	}
	// Requests that kept what they had while waiting for more could deadlock.
	reserved.release()
	pool := reserved.budget.large
	if bytes <= maxMedium {
		pool = reserved.budget.medium
	}
	waitCtx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if err := pool.Acquire(waitCtx, bytes); err != nil {
		return errors.Join(ErrBusy, ctx.Err())
	}
	reserved.pool = pool
	reserved.bytes = bytes
	return nil
}

// TryHoldForCall moves what ctx's request has reserved to the pool of calls in
// flight, so that no other request waits for an API's reply. If that pool is full
// it reports false, and the request must not make a call.
func TryHoldForCall(ctx context.Context) (mayCall bool) {
	reserved, ok := ctx.Value(reservationKey{}).(*reservation)
	if !ok || reserved.pool == nil {
		return true
	}
	if !reserved.budget.calls.TryAcquire(reserved.bytes) {
		return false
	}
	reserved.pool.Release(reserved.bytes)
	reserved.pool = reserved.budget.calls
	return true
}

// ReadAll reads a request's body, whose length the caller has bounded, and
// reserves the memory for it.
func ReadAll(ctx context.Context, body io.Reader) ([]byte, error) {
	reserved, ok := ctx.Value(reservationKey{}).(*reservation)
	if !ok {
		return io.ReadAll(body)
	}
	start, err := io.ReadAll(io.LimitReader(body, maxSmall+1))
	if err != nil || len(start) <= maxSmall {
		return start, err
	}

	file := spool{budget: reserved.budget}
	defer file.close()
	_, err = file.Write(start)
	if err == nil {
		_, err = io.Copy(&file, body)
	}
	if errors.Is(err, ErrBusy) {
		file.close()
		// A client that is still sending would see a broken connection, and no refusal.
		_, _ = io.Copy(io.Discard, body)
	}
	if err != nil {
		return nil, err
	}

	if err := Reserve(ctx, file.size); err != nil {
		return nil, err
	}
	data := make([]byte, file.size)
	_, err = io.ReadFull(file.reader(), data)
	return data, err
}
