package limiter

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// drainTimeout is how long a reply has to end after its request's context has. The last
// bytes of a finished reply can be a packet or a frame behind its headers.
const drainTimeout = 50 * time.Millisecond

// endWithBody makes the end of resp's body, or of the request's context, the end
// of the call.
func (c *openCall) endWithBody(resp *http.Response) {
	if resp.Body == nil || resp.Body == http.NoBody {
		resp.Body = http.NoBody
		c.end(nil)
		return
	}
	if writer, ok := resp.Body.(io.Writer); ok {
		// After 101 Switching Protocols, the connection outlives the context.
		resp.Body = &upgradedBody{callBody: callBody{body: resp.Body, call: c}, writer: writer}
		return
	}

	inTime := c.trace.parent.detach()
	b := &watchedBody{
		callBody:  callBody{body: resp.Body, call: c},
		download:  inTime && resp.ContentLength >= maxPeek,
		unwatched: make(chan struct{}),
	}
	b.stop = context.AfterFunc(c.ctx, b.contextEnded)
	resp.Body = b
}

// A callBody ends its call when it is closed, or when a read fails or reaches the end.
type callBody struct {
	body io.ReadCloser
	call *openCall
}

func (b *callBody) Read(p []byte) (int, error) {
	b.call.beginUse()
	defer b.call.endUse()
	n, err := b.body.Read(p)
	if errors.Is(err, io.EOF) {
		b.call.end(nil)
	} else if err != nil {
		b.call.end(err)
	}
	return n, err
}

func (b *callBody) Close() error {
	defer b.call.end(nil)
	return b.body.Close()
}

// A watchedBody also ends its call when the request's context ends. Callers often cancel
// a reply that is complete, so the permit is abandoned only if the API may still be
// producing the reply.
type watchedBody struct {
	callBody
	// download says that the reply states a length too great to read to its end.
	// The API has most likely produced all of it.
	download bool
	// stop keeps contextEnded from running, unless it has started.
	stop func() (stopped bool)
	// unwatched is closed once contextEnded has returned, or will never run.
	unwatched chan struct{}

	readMu sync.Mutex
	// rest, if set, has what contextEnded read in the caller's place.
	rest io.Reader
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.call.ctx.Err() != nil {
		<-b.unwatched
	}
	b.readMu.Lock()
	defer b.readMu.Unlock()
	if b.rest != nil {
		return b.rest.Read(p)
	}
	n, err := b.callBody.Read(p)
	if err != nil {
		b.stopWatching()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	b.stopWatching()
	<-b.unwatched
	// Some bodies read to their end when closed, which the context must still cut short.
	stop := context.AfterFunc(b.call.ctx, b.call.trace.parent.propagate)
	defer stop()
	return b.callBody.Close()
}

func (b *watchedBody) stopWatching() {
	if b.stop() {
		close(b.unwatched)
	}
}

// contextEnded runs if the request's context ends while the body is open.
func (b *watchedBody) contextEnded() {
	defer close(b.unwatched)
	var err error
	if !b.finished() {
		err = b.call.ctx.Err()
	}
	b.call.trace.interrupt()
	b.call.end(err)
}

// finished reports whether the API is known to be done with the reply. If there is no
// other way to find out, it reads on for a moment.
func (b *watchedBody) finished() (done bool) {
	if !b.readMu.TryLock() {
		return false // the caller was waiting for more
	}
	defer b.readMu.Unlock()
	if b.download || b.call.lease == 0 { // with no lease, nothing depends on the answer
		return true
	}

	timer := time.AfterFunc(drainTimeout, func() {
		b.call.trace.interrupt()
		_ = b.body.Close() // for a Base that ignores the context
	})
	defer timer.Stop()
	rest, err := io.ReadAll(io.LimitReader(b.body, maxPeek))
	b.rest = bytes.NewReader(rest)
	if err == nil && len(rest) < maxPeek {
		return true
	}
	b.rest = io.MultiReader(b.rest, failedReader{context.Cause(b.call.ctx)})
	return false
}

// An upgradedBody is the connection after a 101 Switching Protocols, which can be written too.
type upgradedBody struct {
	callBody
	writer io.Writer
}

func (b *upgradedBody) Write(p []byte) (int, error) {
	b.call.beginUse()
	defer b.call.endUse()
	return b.writer.Write(p)
}
