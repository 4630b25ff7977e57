package upstream

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/job"
)

const (
	maxBody = job.MaxBody
	// overread is read past maxBody and dropped after scrubbing, so that the
	// cut never leaves the first half of a secret. It holds any header's value.
	overread = 64 << 10
	maxRead  = maxBody + overread
)

// unzippers saves some 40 KB of tables for each compressed reply.
var unzippers = sync.Pool{New: func() any { return new(gzip.Reader) }}

// readBody returns up to maxRead bytes of the decompressed body, and closes it.
func readBody(resp *http.Response) ([]byte, error) {
	if resp.Body == nil {
		return nil, nil
	}
	defer resp.Body.Close()
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, nil
	}
	var from io.Reader = resp.Body
	if e := resp.Header.Get("Content-Encoding"); strings.EqualFold(e, "gzip") || strings.EqualFold(e, "x-gzip") {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		unzip := unzippers.Get().(*gzip.Reader)
		defer unzippers.Put(unzip)
		if err := unzip.Reset(resp.Body); errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		from = unzip
	}
	var body bytes.Buffer
	body.Grow(int(min(max(resp.ContentLength, 0), maxRead)) + bytes.MinRead)
	if _, err := body.ReadFrom(io.LimitReader(from, maxRead)); err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}
