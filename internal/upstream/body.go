package upstream

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

const (
	maxBody = job.MaxBody
	// overread is read past maxBody and dropped after scrubbing, so that the
	// cut never leaves the first half of a secret. It holds any header's value.
	overread = 64 << 10
	maxRead  = maxBody + overread
	// maxLoaded bounds the bytes of the spooled bodies that are in memory at once.
	// Each is copied several times before it is stored.
	maxLoaded = 16 << 20
)

// gzipReaders saves some 40 KB of tables for each compressed reply.
var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

// readBody reads up to maxRead bytes of the decompressed body into dst, and closes it.
func readBody(dst *spool, resp *http.Response) (reply.Damage, error) {
	if resp.Body == nil {
		return reply.Intact, nil
	}
	defer resp.Body.Close()
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return reply.Intact, nil
	}
	wire := &wireReader{body: resp.Body}
	var err error
	encoding := strings.ToLower(resp.Header.Get("Content-Encoding"))
	if encoding == "gzip" || encoding == "x-gzip" {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		err = unzip(dst, wire)
	} else {
		err = dst.fill(io.LimitReader(wire, maxRead))
	}
	switch {
	case wire.err != nil:
		return reply.BrokenOff, wire.err
	case err != nil:
		return reply.Undecodable, err
	}
	return reply.Intact, nil
}

// unzip reads a body that is labelled gzip. Gateways that decompress a reply
// often leave that label on, so a body that does not begin as gzip is read as it is.
func unzip(dst *spool, body io.Reader) error {
	buffered := bufio.NewReader(body)
	var from io.Reader = buffered
	magic, _ := buffered.Peek(2)
	if bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		gzipReader := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(gzipReader)
		if err := gzipReader.Reset(buffered); err != nil {
			return err
		}
		from = gzipReader
	}
	return dst.fill(io.LimitReader(from, maxRead))
}

// A wireReader keeps the connection's error, to tell it from one of decoding.
type wireReader struct {
	body io.Reader
	err  error
}

func (w *wireReader) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// loadBody gives r its body, once there is memory for it.
func (c *Client) loadBody(r *Reply, body *spool) {
	size := body.size()
	if size > maxUnspooled {
		// This cannot deadlock: the calls that have the memory are storing their
		// replies, and wait for nothing that this one has.
		_ = c.replyMemory.Acquire(context.Background(), size) // only a context that ends makes it fail
		r.release = func() { c.replyMemory.Release(size) }
	}
	var err error
	r.Body, err = body.bytes()
	if err != nil {
		r.Damage = reply.BrokenOff
		r.Err = fmt.Errorf("%w (%w)", err, reply.ErrLocal)
	}
	if r.Damage == reply.BrokenOff && isWholeJSON(r) {
		r.Damage = reply.Intact
		r.Err = nil
	}
}

// isWholeJSON reports whether the body is a complete JSON document, although its
// Content-Length promised more. A chunked body does not count, since it may have
// been a stream of documents that broke off between two of them.
func isWholeJSON(r *Reply) bool {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	body := bytes.TrimSpace(r.Body)
	closed := bytes.HasSuffix(body, []byte("}")) || bytes.HasSuffix(body, []byte("]"))
	return mediaType == "application/json" && r.Header.Get("Content-Length") != "" && closed && json.Valid(body)
}

// Release drops the body, so that other replies can use its memory.
func (r *Reply) Release() {
	r.Body = nil
	if r.release != nil {
		r.release()
		r.release = nil
	}
}
