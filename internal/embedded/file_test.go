package embedded

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

func TestADamagedFileIsRefusedWithoutAPanic(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	check(t, s.write(1, func(tx *bbolt.Tx) error {
		b := must(tx.CreateBucket([]byte("filler")))
		for n := range uint64(500) {
			check(t, b.Put(append([]byte("key"), ordinal(n)...), make([]byte, 200)))
		}
		return nil
	}))
	check(t, s.Close())
	path := filepath.Join(dir, fileName)
	good, header := must(os.ReadFile(path)), 2*os.Getpagesize()

	for name, damaged := range map[string][]byte{
		"another kind of file": bytes.Repeat([]byte("text"), 20_000),
		"cut short":            good[:2*header],
		"zeroed":               slices.Concat(good[:header], make([]byte, len(good)-header)),
		"a key overwritten":    bytes.ReplaceAll(good, append([]byte("key"), ordinal(7)...), append([]byte("zzz"), ordinal(7)...)),
	} {
		check(t, os.WriteFile(path, damaged, 0o600))
		if _, err := Open(t.Context(), dir, nil); !errors.Is(err, errDamagedFile) {
			t.Errorf("%s: got %v, want it called damaged", name, err)
		}
	}
}

func TestAFailedCommitIsTold(t *testing.T) {
	s, told := open(t, t.TempDir()), false
	s.OnFailure(func() { told = true })
	check(t, s.write(1, func(tx *bbolt.Tx) error {
		s.db.MaxSize = 1 << 20 // as a full disk would
		return tx.Bucket(metaBucket).Put([]byte("large"), make([]byte, 2<<20))
	}))
	if err := s.Close(); err == nil || !told {
		t.Errorf("Close gave %v, told is %t; want an error and true", err, told)
	}
}
