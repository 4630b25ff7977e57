package gate

import (
	"context"
	"errors"
)

// ErrUnlisted is wrapped by the error of a store that cannot list all its keys.
// Trying again will not help.
var ErrUnlisted = errors.New("the store cannot list them all")

// A Lister is a [Store] that can list its keys.
type Lister interface {
	// Names lists the keys that start with prefix. It may list one twice, or one
	// that has expired. The prefix is "key:", a name with no slash, and a slash.
	Names(ctx context.Context, prefix string) ([]string, error)
}

// Names is [Lister.Names] for any store.
func Names(ctx context.Context, s Store, prefix string) ([]string, error) {
	lister, ok := s.(Lister)
	if !ok {
		return nil, ErrUnlisted
	}
	return lister.Names(ctx, prefix)
}
