package apitest

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A Bucket keeps objects in memory, and serves links to them on loopback. Like
// S3, it refuses a link that comes with other credentials.
type Bucket struct {
	url     string
	objects sync.Map
}

// NewBucket returns an empty bucket.
func NewBucket(t testing.TB) *Bucket {
	b := &Bucket{}
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, "/")
	data, err := io.ReadAll(r.Body)
	switch {
	case err != nil || r.Header.Get("Authorization") != "":
		w.WriteHeader(http.StatusBadRequest)
	case r.Method == http.MethodPut:
		b.objects.Store(name, data)
	default:
		data, err = b.Get(r.Context(), name)
		if err != nil {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(data)
	}
}

// Put stores an object.
func (b *Bucket) Put(_ context.Context, name string, data []byte) error {
	b.objects.Store(name, data)
	return nil
}

// Get reads an object.
func (b *Bucket) Get(_ context.Context, name string) ([]byte, error) {
	if data, ok := b.objects.Load(name); ok {
		return data.([]byte), nil
	}
	return nil, fs.ErrNotExist
}

// Delete removes an object.
func (b *Bucket) Delete(_ context.Context, name string) error {
	b.objects.Delete(name)
	return nil
}

// Location returns an object's link.
func (b *Bucket) Location(name string) string { return b.url + "/" + name }

// DownloadURL returns an object's link.
func (b *Bucket) DownloadURL(_ context.Context, name string) (string, error) {
	return b.Location(name), nil
}

// UploadURL returns an object's link.
func (b *Bucket) UploadURL(_ context.Context, name string, _ int64) (string, error) {
	return b.Location(name), nil
}
