package permit

import (
	"context"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// CloseBreakers closes the breakers that stop a's calls. Unlike [Manager.Reopen],
// it leaves what the API itself has asked for.
func (k *Manager) CloseBreakers(ctx context.Context, a *Request) error {
	own, shared := k.gateRefs(a)
	for _, ref := range []gateRef{own, shared} {
		if _, err := k.recent(ctx, ref, 0); err != nil {
			return err
		}
		if _, err := k.amend(ctx, ref, func(c *control.Control, _ gate.Instant) { c.Breaker = control.Breaker{} }); err != nil {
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
