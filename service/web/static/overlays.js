// What is drawn over a stream: its events, its peers and an earlier stretch that was alike.
"use strict";
