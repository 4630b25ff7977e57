// Package sluice has no API of its own. Sluice calls rate-limited HTTP APIs as
// fast as their limits allow and never faster, as a SAM stack or as the command
// in cmd/sluice. Go programs use its limiter through package
// [github.com/sluice/sluice/limiter], and submit jobs through package
// [github.com/sluice/sluice/client].
package sluice

import "github.com/sluice/sluice/internal/cli/scaffold"

// Only a package at the module's root can embed the stack's files; see source.go.
// It hands them over here, and so exports nothing.
func init() { scaffold.Source = source }
