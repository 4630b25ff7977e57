package limiter

import (
	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/gate"
)

// ErrStoreDown is wrapped, along with the cause, by each error that comes from a
// [Store] that failed or did not answer in time.
var ErrStoreDown = backend.ErrDown

// A Store keeps limits where several processes can share them. Get one from the
// packages redisstore and dynamostore, or from [Tiered]. Any number of limiters
// may use one Store.
type Store backend.Store

// Close closes the connections that the Store opened.
func (s *Store) Close() error { return (*backend.Store)(s).Close() }

func (s *Store) gate() gate.Store { return (*backend.Store)(s).Gate() }
