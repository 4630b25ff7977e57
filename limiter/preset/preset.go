// Package preset knows how particular providers word their refusals. It is apart
// from package limiter because it links a YAML parser.
package preset

import (
	"fmt"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/limiter"
)

// Replies returns the [limiter.Transport.Replies] for a provider, such as "github".
func Replies(name string) (*limiter.Replies, error) {
	api, err := config.PresetAPI(name)
	if err != nil {
		return nil, fmt.Errorf("preset: %w", err)
	}
	return (*limiter.Replies)(gateclient.NewReplies(&api.Replies)), nil
}
