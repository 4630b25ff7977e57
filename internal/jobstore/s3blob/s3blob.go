// Package s3blob keeps large bodies and results in an S3 bucket.
package s3blob

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sluice/sluice/internal/job"
)

const (
	// maxObject bounds what is read into memory.
	maxObject = job.MaxEncoded
	// linkLife is ample to begin a transfer, and short in case a link leaks.
	linkLife = 15 * time.Minute
)

// A Bucket is the engine's Blobs, and the HTTP API's Links.
type Bucket struct {
	Client *s3.Client
	Name   string
}

// Put stores an object.
func (b *Bucket) Put(ctx context.Context, name string, data []byte) error {
	_, err := b.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.Name, Key: &name, Body: bytes.NewReader(data)})
	return b.wrap(name, err)
}

// Get reads an object. The error matches [fs.ErrNotExist] if there is none, which
// S3 says only to a caller that may list the bucket, and [job.ErrTooLarge] if it
// is larger than any job or result.
func (b *Bucket) Get(ctx context.Context, name string) ([]byte, error) {
	out, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &name})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, b.wrap(name, err)
	}
	defer out.Body.Close()

	var data bytes.Buffer
	if out.ContentLength != nil {
		size := *out.ContentLength
		if size > maxObject {
			return nil, b.wrap(name, fmt.Errorf("%w: it is %d bytes, and the most is %d", job.ErrTooLarge, size, maxObject))
		}
		data.Grow(int(size) + bytes.MinRead)
	}
	if _, err := data.ReadFrom(io.LimitReader(out.Body, maxObject)); err != nil {
		return nil, b.wrap(name, err)
	}
	return data.Bytes(), nil
}

// Delete removes an object, if it is there.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	_, err := b.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Name, Key: &name})
	return b.wrap(name, err)
}

// Location returns the object's s3:// address.
func (b *Bucket) Location(name string) string { return "s3://" + b.Name + "/" + name }

// DownloadURL returns a URL from which anyone who has it can read the object for a while.
func (b *Bucket) DownloadURL(ctx context.Context, name string) (string, error) {
	r, err := b.presigner().PresignGetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &name})
	if err != nil {
		return "", b.wrap(name, err)
	}
	return r.URL, nil
}

// UploadURL returns a URL to which anyone who has it can PUT exactly size bytes for a while.
func (b *Bucket) UploadURL(ctx context.Context, name string, size int64) (string, error) {
	r, err := b.presigner().PresignPutObject(ctx, &s3.PutObjectInput{Bucket: &b.Name, Key: &name, ContentLength: &size})
	if err != nil {
		return "", b.wrap(name, err)
	}
	return r.URL, nil
}

func (b *Bucket) presigner() *s3.PresignClient {
	return s3.NewPresignClient(b.Client, s3.WithPresignExpires(linkLife), s3.WithPresignClientFromClientOptions(func(o *s3.Options) {
		// The holder of a link sends no checksum header, so none may be signed.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	}))
}

func (b *Bucket) wrap(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", b.Location(name), err)
}
