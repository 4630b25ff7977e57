package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockRetry is how long one try to lock the file lasts.
const lockRetry = 200 * time.Millisecond

var errDamagedFile = errors.New("the file is damaged: restore it, or move it away to start afresh, " +
	"which forgets the jobs, what was spent and any rotated token")

// openFile waits for the file's lock, calling waiting once if it has to.
func openFile(ctx context.Context, path string, waiting func()) (*bbolt.DB, error) {
	options := &bbolt.Options{
		Timeout:        lockRetry,
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
		NoStatistics:   true,
	}
	for ctx.Err() == nil {
		if err := truncateIfPartial(ctx, path); err != nil {
			return nil, err
		}
		var db *bbolt.DB
		err := checkFile(path)
		if err == nil {
			db, err = bbolt.Open(path, 0o600, options)
		}
		if err == nil {
			return db, nil
		}
		if !errors.Is(err, bolterrors.ErrTimeout) {
			return nil, err
		}

		// Another process has the file open.
		if waiting != nil {
			waiting()
			waiting = nil
		}
	}
	return nil, ctx.Err()
}

// checkFile looks for the damage that a bad copy or a failing disk leaves. Opening
// such a file to write would panic in a goroutine of bbolt's, beyond recovery.
func checkFile(path string) (err error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // opening it makes the file, or says why it cannot
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockRetry, ReadOnly: true})
	if err != nil {
		if meansDamage(err, info) {
			return errDamagedFile
		}
		return err
	}
	defer db.Close()

	// Reading a damaged page can panic, or fault in the memory map.
	previous := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(previous)
	defer func() {
		cause := recover()
		if cause != nil {
			err = fmt.Errorf("%w (%v)", errDamagedFile, cause)
		}
	}()
	return db.View(func(tx *bbolt.Tx) error {
		// Whoever had the lock may have made the file longer meanwhile.
		info, err := os.Stat(path)
		if err == nil && info.Size() < tx.Size() {
			return errDamagedFile
		}
		return tx.ForEach(func(_ []byte, b *bbolt.Bucket) error { return checkKeyOrder(b) })
	})
}

// meansDamage reports whether an error from opening a file shows that it is damaged.
func meansDamage(err error, file fs.FileInfo) bool {
	if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) {
		return true
	}
	if errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, fs.ErrPermission) {
		return false
	}
	// bbolt has no error value for a file that lacks even its first two pages.
	return file.Mode().IsRegular() && file.Size() < int64(2*os.Getpagesize())
}

func checkKeyOrder(b *bbolt.Bucket) error {
	var last []byte
	return b.ForEach(func(key, _ []byte) error {
		if bytes.Compare(last, key) >= 0 {
			return errDamagedFile
		}
		last = key
		return nil
	})
}
