package broker

// ForgetTokenExpiry makes the tokens that c is using opaque to it. RabbitMQ takes
// no token whose expiry a client cannot read, so a test cannot simply use one.
func ForgetTokenExpiry(c *Conn) {
	for _, l := range []*link{c.consuming, c.publishing} {
		l.mu.Lock()
		old := l.current.login.Load()
		l.current.login.Store(&login{username: old.username, password: old.password})
		l.mu.Unlock()
	}
}
