package permit

import (
	"context"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// CloseBreakers closes the breakers that stop a's calls. Unlike [Keeper.Reopen],
// it leaves what the API itself has asked for.
func (k *Keeper) CloseBreakers(ctx context.Context, a *Ask) error {
	own, shared := k.levels(a)
	for _, lv := range []level{own, shared} {
		if _, err := k.recent(ctx, lv, 0); err != nil {
			return err
		}
		if _, err := k.amend(ctx, lv, func(c *control.Control, _ gate.Instant) { c.Breaker = control.Breaker{} }); err != nil {
			return err
		}
	}
	return nil
}

// OwnerOf returns the API and the key whose own gate has this name in the store.
func OwnerOf(name string) (api, key string, ok bool) {
	rest, isKey := strings.CutPrefix(name, "key:")
	api, key, found := strings.Cut(rest, "/")
	api, err := url.PathUnescape(api)
	return api, key, isKey && found && err == nil
}
