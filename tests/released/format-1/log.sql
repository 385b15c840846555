BEGIN TRANSACTION;
CREATE TABLE breakeven_migrations (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT breakeven_migrations_pkc PRIMARY KEY (version_num)
);
INSERT INTO "breakeven_migrations" VALUES('0001');
CREATE TABLE decisions (
	decision_id TEXT NOT NULL, 
	decided_at DOUBLE NOT NULL, 
	model TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	caller_id TEXT, 
	choice TEXT NOT NULL, 
	inputs TEXT NOT NULL, 
	prediction TEXT NOT NULL, 
	PRIMARY KEY (decision_id)
);
INSERT INTO "decisions" VALUES('01a2d62b-b7df-7545-a525-5e637375bfc6',1.79888951907172822955e+09,'votes',1,NULL,'good','{"amount":1396.76,"age":33.0,"income":50.4,"purpose":"car","shop":"s27"}','{"id":null,"probability":0.06751986743293073,"threshold":0.2,"label":"good","expected_cost":0.06751986743293073}');
INSERT INTO "decisions" VALUES('01a2d62b-b7df-7545-a525-5e637375bfc7',1.79888951907172822955e+09,'votes',1,NULL,'good','{"amount":1949.12,"age":37.0,"income":58.2,"purpose":"Home","shop":"s6"}','{"id":null,"probability":0.06751986743293073,"threshold":0.2,"label":"good","expected_cost":0.06751986743293073}');
INSERT INTO "decisions" VALUES('01a2d62b-b7df-7545-a525-5e637375bfc8',1.79888951907172822955e+09,'votes',1,NULL,'good','{"amount":1382.03,"age":71.0,"income":39.0,"purpose":"car","shop":"s15"}','{"id":null,"probability":0.06751986743293073,"threshold":0.2,"label":"good","expected_cost":0.06751986743293073}');
INSERT INTO "decisions" VALUES('01a2d62b-b7df-7545-a525-5e637375bfc9',1.79888951907172822955e+09,'votes',1,NULL,'good','{"amount":440.45,"age":44.0,"income":null,"purpose":"Home","shop":"s7"}','{"id":null,"probability":0.027924366891216464,"threshold":0.2,"label":"good","expected_cost":0.027924366891216464}');
CREATE TABLE outcomes (
	decision_id TEXT NOT NULL, 
	label TEXT NOT NULL, 
	recorded_at DOUBLE NOT NULL, 
	PRIMARY KEY (decision_id), 
	FOREIGN KEY(decision_id) REFERENCES decisions (decision_id) ON DELETE CASCADE
);
INSERT INTO "outcomes" VALUES('01a2d62b-b7df-7545-a525-5e637375bfc6','"bad"',1.79888951908402347566e+09);
CREATE INDEX decisions_by_version ON decisions (model, version, decision_id);
CREATE INDEX decisions_by_caller ON decisions (caller_id) WHERE caller_id IS NOT NULL;
COMMIT;
