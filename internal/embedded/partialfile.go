package embedded

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"

	"github.com/gofrs/flock"
)

// bbolt makes a file by writing four pages at once. The first has a magic number,
// and a transaction's id, which is zero until the first commit.
const (
	initialPages = 4
	magicOffset  = 16
	magic        = 0xED0CDAED
	txidOffset   = 64
	txidEnd      = 72
)

// truncateIfPartial empties a file whose creation was cut short, as by a full disk,
// so that bbolt creates it again.
func truncateIfPartial(ctx context.Context, path string) error {
	if !isPartial(path) {
		return nil
	}
	// Without a lock, this could empty the file that another process has just mended.
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer lock.Close()
	// A process that is making the file now has it locked, so checkFile times out.
	err := checkFile(path)
	if !errors.Is(err, errDamagedFile) || !isPartial(path) {
		return nil
	}
	return os.Truncate(path, 0)
}

// isPartial reports whether a file is the start of a new one, or the zeros that a
// crash leaves in its place. Nothing was ever committed to such a file. One that
// ends before the transaction's id may as well be what is left of a used one.
func isPartial(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Size() < txidEnd || info.Size() > int64(initialPages*os.Getpagesize()) {
		return false
	}
	data, err := os.ReadFile(path)
	if err != nil || len(data) < txidEnd {
		return false
	}
	if len(bytes.Trim(data, "\x00")) == 0 {
		return true
	}
	hasMagic := binary.NativeEndian.Uint32(data[magicOffset:]) == magic
	txid := binary.NativeEndian.Uint64(data[txidOffset:])
	return hasMagic && txid == 0
}
