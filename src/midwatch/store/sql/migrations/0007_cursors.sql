-- What a channel must remember across restarts, such as how far it has read each chat.
CREATE TABLE cursors (
    channel TEXT NOT NULL,
    name    TEXT NOT NULL,
    value   TEXT NOT NULL,
    PRIMARY KEY (channel, name)
) STRICT;
